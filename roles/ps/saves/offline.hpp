// Reading a save without a job, perhaps while a job goes on saving there.
#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

struct SaveVisitor {
  std::function<void()> start_over;  // What came before was of a save that proved not to be whole.
  std::function<void(const Section&, std::span<const float> records)> take;  // First with none.
  std::function<void(const std::string&)> warn;
};

// Visits all rows of the newest whole save.
void read_save(Disk& disk, const Path& folder, const SaveVisitor& visitor);

}  // namespace psrun::ps

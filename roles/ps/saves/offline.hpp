// Reading a save without a job, perhaps while a job goes on saving there.
#pragma once

#include <map>

#include "ps/protocol/key_map.hpp"
#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

using Warner = std::function<void(const std::string&)>;

struct SaveVisitor {
  std::function<void()> start_over;  // What came before was of a save that proved not to be whole.
  std::function<void(const Section&, std::span<const float> records)> take;  // First with none.
  Warner warn;
};

// Visits all rows of the newest whole save. Its records hold the weights as floats, and no state.
void read_save(Disk& disk, const Path& folder, const SaveVisitor& visitor);

// One save, for looking rows up. Its files are held open, so later saves may remove them.
class OpenSave {
 public:
  OpenSave(Disk& disk, const Path& folder, const Manifest& save);

  uint64_t token() const { return token_; }
  const std::string& extra() const { return extra_; }
  // By table.
  std::map<std::string, uint32_t> widths() const;

  // A key without a row gives zeros. Throws if the table is not there with this width.
  void look_up(const std::string& table, uint32_t width, std::span<const Key> keys, float* weights);

 private:
  uint64_t token_;
  std::string extra_;
  KeyMap key_map_;
  std::vector<std::unique_ptr<SavedRows>> files_;
  std::map<std::string, std::vector<size_t>> sections_;  // By table, then server.
};

// The newest whole save, or null if that is still the one with the token `known`.
std::unique_ptr<OpenSave> open_newest(Disk& disk, const Path& folder, std::optional<uint64_t> known,
                                      const Warner& warn);

}  // namespace psrun::ps

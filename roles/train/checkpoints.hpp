#pragma once

#include <optional>

#include "train/snapshot.hpp"

namespace psrun::train {

// A folder of numbered snapshots, of which the two newest are kept.
class Checkpoints {
 public:
  explicit Checkpoints(std::string folder);

  // The newest sound one. Damaged ones are named, and it is an error if there are only those.
  std::optional<Snapshot> newest();

  // Returns the new file's path.
  std::string save(const SnapshotHeader& header, const Model& model);

 private:
  std::vector<uint64_t> numbers_newest_first() const;
  std::string path_of(uint64_t number) const;

  std::string folder_;
  uint64_t last_sound_ = 0;
};

}  // namespace psrun::train

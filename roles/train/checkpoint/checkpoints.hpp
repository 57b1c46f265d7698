#pragma once

#include <optional>

#include "train/checkpoint/folder_lock.hpp"
#include "train/checkpoint/snapshot.hpp"

namespace psrun::train {

// A folder of numbered snapshots, of which the two newest are kept.
class Checkpoints {
 public:
  explicit Checkpoints(std::string folder);

  // Call it before anything that leads to save(). Returns the folder's mark.
  int claim(const Identity& self);

  // The newest sound one. Damaged ones are named, and it is an error if there are only those.
  std::optional<Snapshot> newest();

  // Returns the new file's path.
  std::string save(const SnapshotHeader& header, const Origin& origin, const Columns& columns,
                   Model& model);

 private:
  std::vector<uint64_t> numbers_newest_first() const;
  std::string path_of(uint64_t number) const;

  std::string folder_;
  std::optional<FolderLock> lock_;
  uint64_t last_sound_ = 0;
};

}  // namespace psrun::train

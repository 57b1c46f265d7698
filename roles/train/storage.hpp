#pragma once

#include "train/checkpoints.hpp"
#include "train/options.hpp"

namespace psrun::train {

// Where a run starts from and what it leaves behind. Only trainer 0 has one.
class Storage {
 public:
  // Checks the folders and finds the file to start from, before any server is involved.
  Storage(const Options& options, int trainers);

  uint32_t factors() const { return header_.factors; }
  void set_negative_label(int label) { header_.negative_label = label; }

  // Loads the newest checkpoint, or else --init_model, and returns where training goes on.
  Position restore(const Model& model);

  void save_checkpoint(const Model& model, Position position);
  void save_model(const Model& model, Position position);

 private:
  const Options& options_;
  SnapshotHeader header_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Snapshot> start_;
  bool resuming_ = false;
};

}  // namespace psrun::train

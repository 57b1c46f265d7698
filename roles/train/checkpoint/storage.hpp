#pragma once

#include "train/checkpoint/checkpoints.hpp"
#include "train/options.hpp"

namespace psrun::train {

// Where a run starts from and what it leaves behind. Only trainer 0 has one.
class Storage {
 public:
  // Checks the folders and finds the file to start from, before any server is involved.
  Storage(const Options& options, const Identity& self);

  uint32_t factors() const { return header_.factors; }
  int mark() const { return mark_; }
  void set_negative_label(int label) { header_.negative_label = label; }

  // Those of the newest checkpoint, or else of --init_model; nothing if the run starts afresh.
  std::optional<Columns> saved_columns() const;
  bool resumes() const { return resuming_; }

  // Loads that file, and returns where training goes on.
  Position restore(const Model& model) const;
  std::optional<uint32_t> saved_order() const;

  // Takes note of the job's rows. Throws if the checkpoint comes from other rows or settings.
  void accept(const Fingerprint& data);
  void accept(const Columns& columns);
  void describe_start(const Position& position) const;

  void save_checkpoint(Model& model, Position position);
  void save_model(Model& model, Position position);

 private:
  void open_initial_model();
  std::string objection() const;
  void refuse_if(const std::string& how) const;
  void describe_fresh_start() const;
  bool finished() const { return start_->header().position.epoch >= options_.epochs; }

  const Options& options_;
  const Identity& self_;
  int mark_ = self_.node_count;  // With no folder, only a job that keeps its size may start again.
  SnapshotHeader header_;
  Origin origin_;
  Columns columns_;
  std::optional<Checkpoints> checkpoints_;
  std::optional<Snapshot> start_;
  bool resuming_ = false;
};

}  // namespace psrun::train

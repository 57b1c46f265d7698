// The file that holds a checkpoint or a saved model; see docs/train-checkpoints.md. One trainer
// streams it from or to the servers, so it depends neither on their number nor on their disks.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "train/checkpoint/origin.hpp"
#include "train/data/position.hpp"
#include "train/model/model.hpp"

namespace psrun::train {

struct SnapshotHeader {
  uint32_t version = 1;  // In format 2 an Origin follows, and in format 3 Columns too.
  uint32_t factors = 0;
  ps::Rule rule = ps::Rule::kSgd;
  int32_t negative_label = -1;
  Position position;
};

struct DamagedFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A file whose checksum has been verified.
class Snapshot {
 public:
  explicit Snapshot(std::string path);

  // Leaves what was there if the model is spoiled.
  static void save(const std::string& path, SnapshotHeader header,
                   const std::optional<Origin>& origin, const Columns& columns, Model& model);

  const std::string& path() const { return path_; }
  const SnapshotHeader& header() const { return header_; }
  const std::optional<Origin>& origin() const { return origin_; }
  const Columns& columns() const { return columns_; }
  uint32_t weights_checksum() const { return weights_checksum_; }

  // A model with another optimiser takes only the weights.
  void load_into(const Model& model) const;

 private:
  std::string path_;
  SnapshotHeader header_;
  std::optional<Origin> origin_;
  Columns columns_;
  uint32_t weights_checksum_ = 0;
};

}  // namespace psrun::train

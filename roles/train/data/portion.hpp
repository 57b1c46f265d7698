// A step is one batch from each share. An epoch keeps the shares that it began with, and whichever
// trainers the job has now divide each step among them, so a resize neither skips nor repeats a
// row.
#pragma once

#include <vector>

#include "train/data/dataset.hpp"
#include "train/data/position.hpp"

namespace psrun::train {

// The rows that one trainer learns from in what is left of an epoch.
class Portion final : public RowReader {
 public:
  // `own` is this trainer's share in an epoch that begins now.
  Portion(const Dataset& own, Share trainer, const Position& start, uint64_t seed);

  bool next(Row& row) override;

  uint32_t batch_size() const { return batch_size_; }

  // From 0 to 1, after so many of the epoch's batches.
  double done_after(uint64_t batches) const;

 private:
  // The places from `first` up to `end` in each batch of one share.
  struct Slice {
    std::unique_ptr<RowReader> rows;
    uint64_t first;
    uint64_t end;
  };

  std::vector<Slice> slices_;
  uint32_t share_batch_size_;
  uint32_t batch_size_ = 0;
  uint64_t longest_share_ = 0;
  size_t turn_ = 0;
  uint64_t place_ = 0;
};

}  // namespace psrun::train

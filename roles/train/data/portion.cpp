#include "train/data/portion.hpp"

#include <psrun/sdk.hpp>

#include "train/data/shuffle.hpp"

namespace psrun::train {

Portion::Portion(const Dataset& own, Share trainer, const Position& start, uint64_t seed)
    : share_batch_size_(start.batch_size) {
  const uint64_t size = start.batch_size;
  const uint64_t first = start.shares * size * trainer.index / trainer.count;
  const uint64_t end = start.shares * size * (trainer.index + 1) / trainer.count;
  batch_size_ = end - first;
  for (uint64_t place = first; place < end; place += size - place % size) {
    const uint64_t index = place / size;
    const Dataset share = start.shares == trainer.count ? own : own.other({index, start.shares});
    longest_share_ = std::max(longest_share_, share.rows());
    auto rows = shuffle(share.read_mixed(), (seed * 1'000'003 + start.epoch) * 1'000'003 + index);
    Row row;
    for (uint64_t i = 0; i < start.batch * size && rows->next(row); ++i) {
      if (i % size == 0) beat();
    }
    slices_.push_back({std::move(rows), place % size, end - index * size});
  }
}

bool Portion::next(Row& row) {
  // One more turn than there are slices, since the first may begin at the end of a batch.
  for (size_t turns = 0; !slices_.empty() && turns <= slices_.size(); ++turns) {
    const Slice& slice = slices_[turn_];
    while (place_ < share_batch_size_ && slice.rows->next(row)) {
      const uint64_t place = place_++;
      if (place >= slice.first && place < slice.end) return true;
    }
    place_ = 0;
    turn_ = (turn_ + 1) % slices_.size();
  }
  return false;
}

double Portion::done_after(uint64_t batches) const {
  const uint64_t rows = batches * share_batch_size_;
  return rows >= longest_share_ ? 1 : static_cast<double>(rows) / longest_share_;
}

}  // namespace psrun::train

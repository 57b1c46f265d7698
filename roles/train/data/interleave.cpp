#include "train/data/interleave.hpp"

#include <psrun/sdk.hpp>
#include <utility>

namespace psrun::train {
namespace {

class Interleaver final : public RowReader {
 public:
  Interleaver(std::unique_ptr<RowReader> first, std::unique_ptr<RowReader> second, double share)
      : positives_(std::move(first)), negatives_(std::move(second)), positive_share_(share) {}

  bool next(Row& row) override {
    positives_due_ += positive_share_;
    const bool positive = positives_due_ >= 0.5;
    if (positive) --positives_due_;
    return next_of(positive, row) || next_of(!positive, row);
  }

 private:
  bool next_of(bool positive, Row& row) {
    for (uint64_t passed = 1; (positive ? positives_ : negatives_)->next(row); ++passed) {
      if ((row.label == 1) == positive) return true;
      if (passed % 4096 == 0) beat();
    }
    return false;
  }

  std::unique_ptr<RowReader> positives_;
  std::unique_ptr<RowReader> negatives_;
  double positive_share_;
  double positives_due_ = 0;
};

}  // namespace

void ClassOrder::add(const Row& row) {
  const bool positive = row.label == 1;
  changes_ += std::exchange(last_is_positive_, positive) != positive && rows_ > 0;
  positives_ += positive;
  ++rows_;
}

// In a random order, a row differs from the one before with the chance 2p(1 - p).
bool ClassOrder::has_long_runs() const {
  const double expected_changes = 2 * positives_ * (1 - positive_share());
  return 10.0 * changes_ < expected_changes;
}

std::unique_ptr<RowReader> interleave(std::unique_ptr<RowReader> first,
                                      std::unique_ptr<RowReader> second, double positive_share) {
  return std::make_unique<Interleaver>(std::move(first), std::move(second), positive_share);
}

}  // namespace psrun::train

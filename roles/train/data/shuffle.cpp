#include "train/data/shuffle.hpp"

#include <vector>

#include "ps/table/hash.hpp"

namespace psrun::train {
namespace {

constexpr size_t kWindowRows = 1 << 14;
constexpr size_t kWindowFeatures = 1 << 18;

class Shuffler final : public RowReader {
 public:
  Shuffler(std::unique_ptr<RowReader> rows, uint64_t seed)
      : source_(std::move(rows)), stream_(ps::mix(seed)) {}

  bool next(Row& row) override {
    if (window_.empty()) refill();
    if (window_.empty()) return false;
    Stored& drawn = window_[ps::pick(ps::mix(stream_++), window_.size())];
    row = {drawn.label, std::span(features_).subspan(drawn.first, drawn.count), drawn.weight};
    drawn = window_.back();
    window_.pop_back();
    return true;
  }

 private:
  struct Stored {
    int label;
    float weight;
    size_t first;
    size_t count;
  };

  void refill() {
    features_.clear();
    Row row;
    while (window_.size() < kWindowRows && features_.size() < kWindowFeatures &&
           source_->next(row)) {
      window_.push_back({row.label, row.weight, features_.size(), row.features.size()});
      features_.insert(features_.end(), row.features.begin(), row.features.end());
    }
  }

  std::unique_ptr<RowReader> source_;
  uint64_t stream_;
  std::vector<Stored> window_;
  std::vector<Feature> features_;
};

}  // namespace

std::unique_ptr<RowReader> shuffle(std::unique_ptr<RowReader> rows, uint64_t seed) {
  return std::make_unique<Shuffler>(std::move(rows), seed);
}

}  // namespace psrun::train

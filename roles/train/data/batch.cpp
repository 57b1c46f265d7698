#include "train/data/batch.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "ps/table/hash.hpp"

namespace psrun::train {

bool Batch::fill(RowReader& reader, size_t rows) {
  positive_.clear();
  weights_.clear();
  features_.clear();
  starts_ = {0};
  for (Row row; size() < rows && reader.next(row);) {
    positive_.push_back(row.label == 1);
    weights_.push_back(row.weight);
    features_.insert(features_.end(), row.features.begin(), row.features.end());
    starts_.push_back(features_.size());
  }
  number_the_ids();
  magnitude_ =
      std::transform_reduce(terms_.begin(), terms_.end(), static_cast<double>(size()), std::plus(),
                            [](Term term) { return std::abs(double{term.value}); });
  return size() > 0;
}

double Batch::total_weight() const {
  return std::accumulate(weights_.begin(), weights_.end(), 0.0);
}

void Batch::number_the_ids() {
  constexpr uint32_t kFree = UINT32_MAX;
  slots_.assign(std::bit_ceil(2 * features_.size()), kFree);
  const size_t mask = slots_.size() - 1;
  keys_.clear();
  terms_.clear();
  for (const Feature& feature : features_) {
    size_t at = ps::mix(feature.id) & mask;
    while (slots_[at] != kFree && keys_[slots_[at]] != feature.id) at = (at + 1) & mask;
    if (slots_[at] == kFree) {
      slots_[at] = keys_.size();
      keys_.push_back(feature.id);
    }
    terms_.push_back({slots_[at], feature.value});
  }
}

}  // namespace psrun::train

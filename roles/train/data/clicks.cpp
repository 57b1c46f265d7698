#include "train/data/clicks.hpp"

#include <array>
#include <cmath>

#include "ps/table/hash.hpp"

namespace psrun::train {
namespace {

using ps::mix;

// How many values each field has: audience, topic, weekday, hour, region, site, advert.
constexpr std::array<uint64_t, 7> kFields = {40, 40, 7, 24, 100, 500, 2000};

float uniform(uint64_t hash) { return (ps::signed_unit(hash) + 1) / 2; }

float hidden_trait(const Feature& feature, int which) {
  return ps::signed_unit(mix(feature.id * 3 + which));
}

float click_probability(std::span<const Feature> row) {
  float logit = -1;
  for (const Feature& feature : row) logit += hidden_trait(feature, 0);
  for (const int taste : {1, 2}) {
    logit += 3 * hidden_trait(row[0], taste) * hidden_trait(row[1], taste);
  }
  return 1 / (1 + std::exp(-logit));
}

class ClickReader final : public RowReader {
 public:
  ClickReader(uint64_t rows, uint64_t seed, Share share)
      : rows_(rows), seed_(mix(seed)), ordinal_(share.index), stride_(share.count) {}

  bool next(Row& row) override {
    if (ordinal_ >= rows_) return false;
    uint64_t stream = mix(seed_ + ordinal_);
    ordinal_ += stride_;
    uint64_t first_id = 1;
    for (size_t i = 0; i < kFields.size(); ++i) {
      const double draw = uniform(mix(stream++));  // Squared, it makes a few values popular.
      features_[i] = {first_id + static_cast<uint64_t>(draw * draw * kFields[i]), 1};
      first_id += kFields[i];
    }
    row = {uniform(mix(stream)) < click_probability(features_) ? 1 : 0, features_};
    return true;
  }

 private:
  uint64_t rows_;
  uint64_t seed_;
  uint64_t ordinal_;
  uint64_t stride_;
  std::array<Feature, kFields.size()> features_{};
};

}  // namespace

std::unique_ptr<RowReader> generate_clicks(uint64_t rows, uint64_t seed, Share share) {
  return std::make_unique<ClickReader>(rows, seed, share);
}

}  // namespace psrun::train

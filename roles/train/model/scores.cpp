#include "train/model/scores.hpp"

#include <array>
#include <cstdio>

#include "train/model/divergence.hpp"
#include "train/model/fm.hpp"

namespace psrun::train {
namespace {

// After five totals come a negative and a positive weight for each bin of logits.
enum Cell : size_t { kRows, kWeight, kLoss, kCorrect, kMagnitude, kHistogram };
constexpr size_t kBins = 1 << 16;

// Unlike the sigmoid, this squashing still tells large logits apart.
size_t bin_of(double logit) {
  const double position = (1 + logit / (1 + std::abs(logit))) / 2;
  return std::min(static_cast<size_t>(position * kBins), kBins - 1);
}

}  // namespace

Scores::Scores() : sums(kHistogram + 2 * kBins) {}

void Scores::add(float logit, bool positive, double weight) {
  if (!std::isfinite(logit))
    throw Spoiled("a score overflowed; lower --lr, or scale the features down");
  sums[kRows] += 1;
  sums[kWeight] += weight;
  sums[kLoss] += weight * log_loss(logit, positive);
  sums[kCorrect] += (logit > 0) == positive ? weight : 0;
  sums[kHistogram + 2 * bin_of(logit) + (positive ? 1 : 0)] += weight;
}

void Scores::add(const Batch& batch, std::span<const float> logits) {
  for (size_t i = 0; i < batch.size(); ++i) add(logits[i], batch.positive(i), batch.weight(i));
  sums[kMagnitude] += batch.magnitude();
}

void Scores::check(const std::string& what) const {
  if (weight() > 0) check_loss(loss(), sums[kMagnitude] / rows(), what);
}

double Scores::rows() const { return sums[kRows]; }
double Scores::weight() const { return sums[kWeight]; }
double Scores::loss() const { return sums[kLoss] / weight(); }

double Scores::auc() const {
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (size_t cell = kHistogram; cell < sums.size(); cell += 2) {
    ordered_pairs += sums[cell + 1] * (negatives + sums[cell] / 2);
    negatives += sums[cell];
    positives += sums[cell + 1];
  }
  const double pairs = negatives * positives;
  return pairs > 0 ? ordered_pairs / pairs : NAN;
}

std::string Scores::summary() const {
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "auc=%.4f logloss=%.4f accuracy=%.4f", auc(), loss(),
                sums[kCorrect] / weight());
  return text.data();
}

}  // namespace psrun::train

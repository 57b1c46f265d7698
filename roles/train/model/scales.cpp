#include "train/model/scales.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <sstream>

#include "train/model/spoiled.hpp"

namespace psrun::train {
namespace {

constexpr double kLargeValue = 10;
constexpr double kMaxRatio = 100;  // Beyond it, no one learning rate suits both features.

// Geometric means, by key: a few outliers do not move them.
std::vector<double> typical_values(const Batch& rows) {
  std::vector<double> means(rows.keys().size());
  std::vector<size_t> counts(means.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const Term& term : rows.terms(i)) {
      means[term.key] += std::log(std::abs(term.value));
      ++counts[term.key];
    }
  }
  for (size_t key = 0; key < means.size(); ++key) means[key] = std::exp(means[key] / counts[key]);
  return means;
}

}  // namespace

void check_scales(const Batch& rows, double loss) {
  if (!(loss > std::numbers::ln2) || rows.keys().empty()) return;
  const std::vector<double> values = typical_values(rows);
  const auto [smallest, largest] = std::ranges::minmax_element(values);
  if (*largest < kLargeValue) return;
  std::ostringstream finding;
  finding << "feature " << rows.keys()[largest - values.begin()] << " has values near " << *largest
          << ", and the model is worse than guessing, with a loss of " << loss << "; ";
  if (*largest > kMaxRatio * std::max(*smallest, 1.0)) {
    throw Spoiled(finding.str() + "scale it down to the size of the others, as svm-scale does");
  }
  std::fprintf(stderr, "warning: %sscale the features down, or lower --lr\n",
               finding.str().c_str());
}

}  // namespace psrun::train

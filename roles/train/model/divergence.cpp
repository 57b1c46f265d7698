#include "train/model/divergence.hpp"

#include <algorithm>
#include <sstream>

namespace psrun::train {
namespace {

// A row's loss is at most about its magnitude times the largest weight. So noisy labels and
// unscaled values stay below this ratio, which takes weights that are both huge and wrong.
constexpr double kMaxLossPerMagnitude = 20;
constexpr double kMaxLoss = 1e6;  // Guessing gives 0.69.

}  // namespace

Spoiled divergence(const std::string& symptom) {
  return Spoiled("training diverged; lower --lr, or scale the features down: " + symptom);
}

void check_loss(double loss, double magnitude, const std::string& rows) {
  if (loss <= std::min(kMaxLossPerMagnitude * magnitude, kMaxLoss)) return;
  std::ostringstream symptom;
  symptom << "the loss on " << rows << " reached " << loss;
  throw divergence(symptom.str());
}

}  // namespace psrun::train

#include "train/model/fm.hpp"

namespace psrun::train {
namespace {

// Leaves the sum of v[i] x[i] in `sums`. With it, the pairs cost one pass over the terms.
float logit_of(std::span<const Term> terms, const Parameters& weights, std::vector<float>& sums) {
  sums.assign(weights.factors, 0);
  float logit = weights.bias;
  for (const Term& term : terms) {
    const float* row = weights.row(term);
    float effect = row[0];
    for (size_t k = 0; k < sums.size(); ++k) {
      effect += row[1 + k] * sums[k];
      sums[k] += row[1 + k] * term.value;
    }
    logit += effect * term.value;
  }
  return logit;
}

}  // namespace

std::vector<float> logits(const Batch& batch, const Parameters& weights) {
  std::vector<float> result(batch.size());
  std::vector<float> sums;
  for (size_t i = 0; i < batch.size(); ++i) result[i] = logit_of(batch.terms(i), weights, sums);
  return result;
}

double backpropagate(const Batch& batch, const Parameters& weights, float scale,
                     Parameters& gradients) {
  gradients.factors = weights.factors;
  gradients.reset(batch.keys().size());
  double loss = 0;
  std::vector<float> sums;
  for (size_t i = 0; i < batch.size(); ++i) {
    const float logit = logit_of(batch.terms(i), weights, sums);
    loss += batch.weight(i) * log_loss(logit, batch.positive(i));
    const float error =
        scale * batch.weight(i) * static_cast<float>(sigmoid(logit) - (batch.positive(i) ? 1 : 0));
    gradients.bias += error;
    for (const Term& term : batch.terms(i)) {
      const float* row = weights.row(term);
      float* gradient = gradients.row(term);
      gradient[0] += error * term.value;
      for (size_t k = 0; k < sums.size(); ++k) {
        gradient[1 + k] += error * term.value * (sums[k] - row[1 + k] * term.value);
      }
    }
  }
  return loss;
}

}  // namespace psrun::train

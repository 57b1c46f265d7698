// A factorization machine (Rendle, 2010). With no factors it is logistic regression.
//
//   logit = bias + sum of w[i] x[i] + sum over pairs i < j of dot(v[i], v[j]) x[i] x[j]
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "train/data/batch.hpp"

namespace psrun::train {

constexpr uint32_t kMaxFactors = 1024;

// Weights or their gradients, for the keys of one batch.
struct Parameters {
  size_t factors = 0;
  float bias = 0;
  std::vector<float> rows;  // For each key w, then v.

  void reset(size_t keys) {
    bias = 0;
    rows.assign(keys * (1 + factors), 0);
  }
  float* row(const Term& term) { return &rows[term.key * (1 + factors)]; }
  const float* row(const Term& term) const { return &rows[term.key * (1 + factors)]; }
};

inline double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

inline double log_loss(double logit, bool positive) {
  return std::max(positive ? -logit : logit, 0.0) + std::log1p(std::exp(-std::abs(logit)));
}

std::vector<float> logits(const Batch& batch, const Parameters& weights);

// Returns the batch's weighted sum of losses, and sets `gradients` to `scale` times its gradient.
double backpropagate(const Batch& batch, const Parameters& weights, float scale,
                     Parameters& gradients);

}  // namespace psrun::train

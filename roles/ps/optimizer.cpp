#include "ps/optimizer.hpp"

#include <algorithm>
#include <cmath>

namespace psrun::ps {
namespace {

void sgd(Optimizer by, size_t width, float* __restrict row, const float* __restrict gradient) {
  for (size_t i = 0; i < width; ++i) row[i] -= by.learning_rate * (gradient[i] + by.l2 * row[i]);
}

void adagrad(Optimizer by, size_t width, float* __restrict row, const float* __restrict gradient) {
  float* squares = row + width;
  for (size_t i = 0; i < width; ++i) {
    const float g = gradient[i] + by.l2 * row[i];
    squares[i] += g * g;
    row[i] -= by.learning_rate * g / (std::sqrt(squares[i]) + by.epsilon);
  }
}

// FTRL-Proximal: McMahan et al., "Ad Click Prediction: a View from the Trenches", algorithm 1.
void ftrl(Optimizer by, size_t width, float* __restrict row, const float* __restrict gradient) {
  float* squares = row + width;
  float* z = row + 2 * width;
  const auto stiffness = [&](float root) { return (by.epsilon + root) / by.learning_rate + by.l2; };
  for (size_t i = 0; i < width; ++i) {
    // The paper's weights start at zero; this keeps a first value that is not.
    const float old_z = squares[i] == 0 ? -row[i] * stiffness(0) : z[i];
    const float old_root = std::sqrt(squares[i]);
    squares[i] += gradient[i] * gradient[i];
    const float root = std::sqrt(squares[i]);
    z[i] = old_z + gradient[i] - (root - old_root) / by.learning_rate * row[i];
    row[i] = (std::min(std::max(z[i], -by.l1), by.l1) - z[i]) / stiffness(root);
  }
}

// The bias is corrected by the row's own updates, so that a rare row starts as a common one did.
void adam(Optimizer by, size_t width, float* __restrict row, const float* __restrict gradient) {
  float* means = row + width;
  float* squares = row + 2 * width;
  float* corrections = row + 3 * width;  // 1 - beta^t, for each beta.
  corrections[0] += (1 - by.beta1) * (1 - corrections[0]);
  corrections[1] += (1 - by.beta2) * (1 - corrections[1]);
  const float rate = by.learning_rate / corrections[0];
  const float scale = 1 / corrections[1];
  for (size_t i = 0; i < width; ++i) {
    const float g = gradient[i] + by.l2 * row[i];
    means[i] += (1 - by.beta1) * (g - means[i]);
    squares[i] += (1 - by.beta2) * (g * g - squares[i]);
    row[i] -= rate * means[i] / (std::sqrt(squares[i] * scale) + by.epsilon);
  }
}

void row_wise_adagrad(Optimizer by, size_t width, float* __restrict row,
                      const float* __restrict gradient) {
  float squares = 0;
  for (size_t i = 0; i < width; ++i) {
    const float g = gradient[i] + by.l2 * row[i];
    squares += g * g;
  }
  row[width] += squares / width;
  by.learning_rate /= std::sqrt(row[width]) + by.epsilon;
  sgd(by, width, row, gradient);
}

template <auto kRule>
void update_each(const TableSpec spec, std::span<float* const> rows, const float* gradients) {
  for (float* row : rows) {
    if (row != nullptr) kRule(spec.optimizer, spec.width, row, gradients);
    gradients += spec.width;
  }
}

}  // namespace

void update(const TableSpec& spec, std::span<float* const> rows, const float* gradients) {
  switch (spec.optimizer.rule) {
    case Rule::kSgd: return update_each<sgd>(spec, rows, gradients);
    case Rule::kAdaGrad: return update_each<adagrad>(spec, rows, gradients);
    case Rule::kFtrl: return update_each<ftrl>(spec, rows, gradients);
    case Rule::kAdam: return update_each<adam>(spec, rows, gradients);
    case Rule::kRowWiseAdaGrad: return update_each<row_wise_adagrad>(spec, rows, gradients);
  }
}

}  // namespace psrun::ps

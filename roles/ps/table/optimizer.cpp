#include "ps/table/optimizer.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <vector>

#include "ps/table/hash.hpp"
#include "ps/table/packing.hpp"
#include "ps/table/vectors.hpp"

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

// torch's, with Nesterov's form if l1 is set.
void momentum(Optimizer by, size_t width, float* __restrict row, const float* __restrict gradient) {
  float* velocity = row + width;
  for (size_t i = 0; i < width; ++i) {
    const float g = gradient[i] + by.l2 * row[i];
    velocity[i] = by.beta1 * velocity[i] + g;
    row[i] -= by.learning_rate * (by.l1 > 0 ? g + by.beta1 * velocity[i] : velocity[i]);
  }
}

// The caller folds the bias correction into the rate and epsilon. l1 is AdamW's decay in one step.
void uncorrected_adam(Optimizer by, size_t width, float* __restrict row,
                      const float* __restrict gradient) {
  float* means = row + width;
  float* squares = row + 2 * width;
  for (size_t i = 0; i < width; ++i) {
    row[i] *= 1 - by.l1;
    const float g = gradient[i] + by.l2 * row[i];
    means[i] += (1 - by.beta1) * (g - means[i]);
    squares[i] += (1 - by.beta2) * (g * g - squares[i]);
    row[i] -= by.learning_rate * means[i] / (std::sqrt(squares[i]) + by.epsilon);
  }
}

// Compared as integers, which order magnitudes alike, put NaN last and vectorise well.
inline bool any_beyond(const float* values, size_t count, float limit) {
  int32_t found = 0;
  for (size_t i = 0; i < count; ++i) {
    found |= std::bit_cast<int32_t>(limit) - (std::bit_cast<int32_t>(values[i]) & INT32_MAX);
  }
  return found < 0;
}

inline Magnitude judge(const float* values, size_t count, float large = kLargeValue) {
  if (!any_beyond(values, count, large)) [[likely]] {
    return Magnitude::kOrdinary;
  }
  return any_beyond(values, count, FLT_MAX) ? Magnitude::kNotFinite : Magnitude::kLarge;
}

template <auto kRule>
Magnitude apply_to_packed(const TableSpec spec, const Records& records,
                          std::span<const Target> targets, const Gradients gradients) {
  std::vector<float> row(spec.stored_width());
  Magnitude worst = Magnitude::kOrdinary;
  for (const auto [number, position] : targets) {
    float* packed = records.row(number);
    copy_row(packed, packed_width(spec), gradients.backups + position * packed_width(spec));
    unpack_row(spec, packed, row.data());
    kRule(spec.optimizer, spec.width, row.data(), gradients.values + size_t{position} * spec.width);
    pack_row(spec, row.data(), packed,
             mix(mix(records.key(number)) + gradients.noise + position * gradients.noise_step));
    unpack_weights(spec, packed, row.data());
    worst = std::max(
        {worst, judge(row.data(), row.size()), judge(row.data(), spec.width, large_weight(spec))});
  }
  return worst;
}

template <auto kRule>
Magnitude apply_each(const TableSpec spec, const Records& records, std::span<const Target> targets,
                     const Gradients gradients) {
  if (spec.precision != Precision::kFloat32) {
    return apply_to_packed<kRule>(spec, records, targets, gradients);
  }
  return with_widest_vectors([=, &records, stored_width = spec.stored_width()] {
    Magnitude worst = Magnitude::kOrdinary;
    for (const auto [number, position] : targets) {
      float* row = records.row(number);
      copy_row(row, stored_width, gradients.backups + position * stored_width);
      kRule(spec.optimizer, spec.width, row, gradients.values + size_t{position} * spec.width);
      worst = std::max(worst, judge(row, stored_width));
    }
    return worst;
  });
}

}  // namespace

Magnitude apply_gradients(const TableSpec& spec, const Records& records,
                          std::span<const Target> targets, const Gradients& gradients) {
  constexpr std::array kByRule{apply_each<sgd>,
                               apply_each<adagrad>,
                               apply_each<ftrl>,
                               apply_each<adam>,
                               apply_each<row_wise_adagrad>,
                               apply_each<momentum>,
                               apply_each<uncorrected_adam>};
  const auto apply = kByRule.at(static_cast<size_t>(spec.optimizer.rule));
  return apply(spec, records, targets, gradients);
}

void first_values(const TableSpec& spec, Key key, float* weights) {
  const uint64_t stream = mix(mix(key) + spec.seed);
  for (size_t i = 0; i < spec.width; ++i) {
    const uint64_t hash = mix(stream + i);
    float value = signed_unit(hash);
    if (spec.normal_init != 0) {  // Box and Muller's method.
      const float radius = std::sqrt(-2 * std::log((1 - signed_unit(mix(hash))) / 2));
      value = radius * std::cos(std::numbers::pi_v<float> * value);
    }
    weights[i] = spec.init_range * value;
  }
}

Magnitude magnitude_of(std::span<const float> values, float large) {
  return with_widest_vectors([=] { return judge(values.data(), values.size(), large); });
}

}  // namespace psrun::ps

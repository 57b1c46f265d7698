// The arithmetic on rows.
#pragma once

#include <span>

#include "ps/table/records.hpp"

namespace psrun::ps {

// Far beyond any healthy training, and yet so far from overflowing that its square is harmless.
constexpr float kLargeValue = 1e15F;

// float16 ends at 65,504.
inline float large_weight(const TableSpec& spec) {
  return spec.precision == Precision::kFloat16 ? 100 : kLargeValue;
}

// Of the largest of some values.
enum class Magnitude { kOrdinary, kLarge, kNotFinite };

// The arrays of one update, which have a row for each of its keys.
struct Gradients {
  const float* values;
  float* backups;  // Each stored row is copied here before it changes.
  // With its key, `noise + position * noise_step` decides how a row is rounded to 16 bits.
  uint64_t noise;
  uint64_t noise_step;
};

struct Target {
  uint32_t number;    // Of the record.
  uint32_t position;  // In the update.
};

// Updates each target in turn, and judges the new rows.
Magnitude apply_gradients(const TableSpec& spec, const Records& records,
                          std::span<const Target> targets, const Gradients& gradients);

// The weights that a key's row starts from.
void first_values(const TableSpec& spec, Key key, float* weights);

Magnitude magnitude_of(std::span<const float> values, float large = kLargeValue);

}  // namespace psrun::ps

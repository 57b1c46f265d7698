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

// With its key, `first + i * step` decides how the i-th row is rounded to 16 bits.
struct Noise {
  uint64_t first = 0;
  uint64_t step = 0;
};

// Of the largest of some values.
enum class Magnitude { kOrdinary, kLarge, kNotFinite };

// Applies `spec.width` gradients to each of the numbered rows in turn, and passes over number 0.
// Each stored row is first copied to its place in `backups`. Judges the new rows.
Magnitude apply_gradients(const TableSpec& spec, const Records& records,
                          std::span<const uint32_t> numbers, const float* gradients, float* backups,
                          Noise noise);

// The weights that a key's row starts from.
void first_values(const TableSpec& spec, Key key, float* weights);

void add_to_rows(size_t width, const Records& records, std::span<const uint32_t> numbers,
                 const float* terms);

Magnitude magnitude_of(std::span<const float> values, float large = kLargeValue);

}  // namespace psrun::ps

// The arithmetic on rows.
#pragma once

#include <span>

#include "ps/table/records.hpp"

namespace psrun::ps {

// Far beyond any healthy training, and yet so far from overflowing that its square is harmless.
constexpr float kLargeValue = 1e15F;

// Of the largest of some values.
enum class Magnitude { kOrdinary, kLarge, kNotFinite };

// Applies `spec.width` gradients to each of the numbered rows in turn, and passes over number 0.
// Each stored row is first copied to its place in `backups`. Judges the new rows.
Magnitude apply_gradients(const TableSpec& spec, const Records& records,
                          std::span<const uint32_t> numbers, const float* gradients,
                          float* backups);

void add_to_rows(size_t width, const Records& records, std::span<const uint32_t> numbers,
                 const float* terms);

Magnitude magnitude_of(std::span<const float> values);

}  // namespace psrun::ps

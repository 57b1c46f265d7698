// A row as it lies in memory and in files. With 16-bit weights, two share the room of a float. The
// optimiser's state follows them, and always has 32 bits.
#pragma once

#include <optional>
#include <psrun/ps/types.hpp>

namespace psrun::ps {

inline size_t packed_weights(const TableSpec& spec) {
  return spec.precision == Precision::kFloat32 ? spec.width : (spec.width + 1) / 2;
}

inline size_t packed_width(const TableSpec& spec) {
  return spec.stored_width() - spec.width + packed_weights(spec);
}

void unpack_weights(const TableSpec& spec, const float* packed, float* weights);
void unpack_row(const TableSpec& spec, const float* packed, float* row);

// With `noise` a weight is rounded up or down by chance, so that small updates add up as they
// should. Without it, to the nearest.
void pack_row(const TableSpec& spec, const float* row, float* packed,
              std::optional<uint64_t> noise = std::nullopt);

}  // namespace psrun::ps

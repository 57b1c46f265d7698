#include "ps/table/packing.hpp"

#include <cmath>

#include "ps/table/hash.hpp"
#include "ps/table/records.hpp"

namespace psrun::ps {
namespace {

constexpr uint32_t kHalfInfinity = 0x7c00;

float from_bfloat16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

// `fraction` is in 65,536ths of the last place, and is added before the rest is cut off.
uint16_t to_bfloat16(float value, uint32_t fraction) {
  return (std::bit_cast<uint32_t>(value) + (std::isfinite(value) ? fraction : 0)) >> 16;
}

float from_float16(uint32_t bits) {
  const uint32_t size = bits & 0x7fff;
  const float magnitude = size >= kHalfInfinity ? INFINITY
                          : size < 0x400        ? static_cast<float>(size) * 0x1p-24F
                                                : std::bit_cast<float>((size << 13) + (112 << 23));
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t to_float16(float value, uint32_t fraction) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (!(magnitude < 0x1p16F)) return sign | kHalfInfinity;
  // Below the least normal number, the last place stays as it is there.
  if (magnitude < 0x1p-14F)
    return sign | (static_cast<uint32_t>(magnitude * 0x1p40F) + fraction) >> 16;
  return sign | (std::bit_cast<uint32_t>(magnitude) - (112 << 23) + (fraction >> 3)) >> 13;
}

}  // namespace

void unpack_weights(const TableSpec& spec, const float* packed, float* weights) {
  if (spec.precision == Precision::kFloat32) return copy_row(packed, spec.width, weights);
  for (size_t i = 0; i < spec.width; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, reinterpret_cast<const char*>(packed) + i * sizeof bits, sizeof bits);
    weights[i] = spec.precision == Precision::kFloat16 ? from_float16(bits) : from_bfloat16(bits);
  }
}

void unpack_row(const TableSpec& spec, const float* packed, float* row) {
  unpack_weights(spec, packed, row);
  std::copy_n(packed + packed_weights(spec), spec.stored_width() - spec.width, row + spec.width);
}

void pack_row(const TableSpec& spec, const float* row, float* packed,
              std::optional<uint64_t> noise) {
  if (spec.precision == Precision::kFloat32) return copy_row(row, spec.stored_width(), packed);
  packed[packed_weights(spec) - 1] = 0;
  for (size_t i = 0; i < spec.width; ++i) {
    const uint32_t fraction = noise ? mix(*noise + i) >> 48 : 0x8000;
    const uint16_t bits = spec.precision == Precision::kFloat16 ? to_float16(row[i], fraction)
                                                                : to_bfloat16(row[i], fraction);
    std::memcpy(reinterpret_cast<char*>(packed) + i * sizeof bits, &bits, sizeof bits);
  }
  std::copy_n(row + spec.width, spec.stored_width() - spec.width, packed + packed_weights(spec));
}

}  // namespace psrun::ps

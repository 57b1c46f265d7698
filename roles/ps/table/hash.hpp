#pragma once

#include <cstdint>

namespace psrun::ps {

// SplitMix64's output function. Every bit of `x` reaches every bit of the result, so that small or
// strided keys spread evenly.
constexpr uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Maps a hash to [0, count) by its high half. A shard's index uses the low half.
constexpr uint32_t pick(uint64_t hash, uint64_t count) { return ((hash >> 32) * count) >> 32; }

// Maps a hash to [-1, 1).
constexpr float signed_unit(uint64_t hash) { return static_cast<float>(hash >> 40) / 0x1p23F - 1; }

}  // namespace psrun::ps

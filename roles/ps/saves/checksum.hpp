#pragma once

#include "ps/protocol/bytes.hpp"
#include "ps/table/hash.hpp"

namespace psrun::ps {

// A sum, so that the words' hashes need not wait for each other. Stored files rely on it.
inline uint64_t checksum_of(Bytes bytes, uint64_t seed = 0) {
  uint64_t sum = 0;
  uint64_t place = mix(seed);
  while (bytes.size() >= sizeof sum) sum += mix(take<uint64_t>(bytes) + (place += seed | 1));
  for (const std::byte byte : bytes) sum = mix(sum + std::to_integer<uint64_t>(byte));
  return sum + place;
}

// Under a plain seed of 0, neighbouring words that differ by 1 could be swapped unnoticed.
inline uint64_t checksum_at(Bytes bytes, uint64_t token, uint64_t place = 0) {
  return checksum_of(bytes, mix(mix(token) + place));
}

}  // namespace psrun::ps

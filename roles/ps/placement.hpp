// Which server holds a key. Saves rely on it: a change here needs a new format.
#pragma once

#include <string_view>

#include <psrun/ps/types.hpp>

#include "ps/hash.hpp"

namespace psrun::ps {

constexpr size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

// Without this, server 0 would hold every small block.
inline uint32_t first_server_of(std::string_view name, uint32_t server_count) {
  uint64_t hash = 0;
  for (const unsigned char c : name) hash = mix(hash + c);
  return pick(hash, server_count);
}

// Keys are hashed. A dense block is stored as rows 0, 1, 2..., and each server has a run of them.
struct Placement {
  uint32_t server_count = 1;
  size_t dense_rows = 0;
  uint32_t first_server = 0;

  uint32_t owner(Key key) const {
    if (dense_rows == 0) return pick(mix(key), server_count);
    return (first_server + key * server_count / dense_rows) % server_count;
  }

  // Whether `server` can own a key that server `other` of `other_count` owned.
  bool may_inherit(uint64_t server, uint64_t other, uint64_t other_count) const {
    return dense_rows != 0 || (other * server_count < (server + 1) * other_count &&
                               server * other_count < (other + 1) * server_count);
  }
};

}  // namespace psrun::ps

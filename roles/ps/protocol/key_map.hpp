// Which server holds a key. Saves rely on it: a change here needs a new format.
#pragma once

#include <psrun/ps/types.hpp>
#include <string_view>
#include <vector>

#include "ps/table/hash.hpp"

namespace psrun::ps {

constexpr size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

// The same on every server and client.
inline uint64_t table_id(std::string_view name) {
  uint64_t hash = 0;
  for (const unsigned char c : name) hash = mix(hash + c);
  return hash;
}

// How a table's keys are spread. They are hashed, but a dense block is stored as rows 0, 1, 2...,
// which go to the ranges in runs.
struct Spread {
  Spread(uint64_t id, uint64_t dense_size, uint32_t width)
      : table(id), dense_rows(divide_up(dense_size, width)) {}

  uint64_t table;
  uint64_t dense_rows;
};

// Keys belong to a fixed number of ranges of their hashes, and ranges to servers.
class KeyMap {
 public:
  // Each server gets an equal run of ranges.
  explicit KeyMap(uint32_t server_count)
      : server_count_(server_count), ranges_each_(divide_up(kLeastRanges, server_count)) {
    for (uint32_t server = 0; server < server_count; ++server) {
      servers_.insert(servers_.end(), ranges_each_, server);
    }
  }

  // Where a dense block begins. Without this, server 0 would hold every small one.
  uint32_t first_server(uint64_t table) const { return pick(table, server_count_); }

  uint32_t range_of(const Spread& spread, Key key) const {
    if (spread.dense_rows == 0) return pick(mix(key), servers_.size());
    const uint64_t first = first_server(spread.table) * ranges_each_;
    return (first + key * servers_.size() / spread.dense_rows) % servers_.size();
  }

  uint32_t server_of(const Spread& spread, Key key) const {
    return servers_[range_of(spread, key)];
  }

  // Whether `server` can own a key that server `other` of `other_count` owned.
  bool may_inherit(const Spread& spread, uint64_t server, uint64_t other,
                   uint64_t other_count) const {
    return spread.dense_rows != 0 || (other * server_count_ < (server + 1) * other_count &&
                                      server * other_count < (other + 1) * server_count_);
  }

 private:
  static constexpr size_t kLeastRanges = 1024;

  uint32_t server_count_;
  uint64_t ranges_each_;
  std::vector<uint32_t> servers_;  // By range.
};

}  // namespace psrun::ps

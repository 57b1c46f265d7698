#pragma once

#include <algorithm>
#include <psrun/ps/types.hpp>
#include <span>
#include <vector>

namespace psrun::ps {

// What has happened to a shard since one save.
struct Changes {
  uint64_t since = 0;         // The save's token.
  std::vector<bool> changed;  // By record number. It ends after the last that has.
  std::vector<Key> removed;   // Some may have come back.

  bool has_changed(uint32_t number) const { return number < changed.size() && changed[number]; }

  void mark(uint32_t number, bool value = true) {
    if (number >= changed.size()) changed.resize(number + size_t{1});
    changed[number] = value;
  }
};

// The changes since each of a few saves, from which incremental saves are made.
class ChangeLog {
 public:
  bool empty() const { return logs_.empty(); }

  // Null if they are not known.
  const Changes* since(uint64_t token) const {
    for (const Changes& each : logs_) {
      if (each.since == token) return &each;
    }
    return nullptr;
  }

  // Begins afresh for `token`, and forgets all others but those `kept`.
  void begin(uint64_t token, std::span<const uint64_t> kept = {}) {
    std::erase_if(logs_, [&](const Changes& each) {
      return each.since == token || std::ranges::count(kept, each.since) == 0;
    });
    logs_.push_back({token});
  }

  void mark(uint32_t number) {
    for (Changes& each : logs_) each.mark(number);
  }

  // The `last` record takes the place of the one that is erased.
  void erase(Key key, uint32_t number, uint32_t last) {
    for (Changes& each : logs_) {
      each.mark(number, each.has_changed(last));
      each.removed.push_back(key);
    }
    // Beyond a byte for each row, the next save had better write them all.
    std::erase_if(logs_,
                  [&](const Changes& each) { return each.removed.size() > last / 8 + 4096; });
  }

 private:
  std::vector<Changes> logs_;
};

}  // namespace psrun::ps

// The rows of one step, in which a key may come many times.
#pragma once

#include <psrun/ps/types.hpp>
#include <span>
#include <vector>

namespace psrun::ps {

// Numbers keys from 0, in the order in which they first come.
class DistinctKeys {
 public:
  // Forgets all keys, and makes room for `most`.
  void begin(size_t most);
  void add(std::span<const Key> keys, int64_t* numbers);

  std::span<const Key> keys() const { return {keys_.data() + 1, count_}; }

 private:
  std::vector<uint32_t> slots_;  // Open addressing. Each is an index into keys_, or 0 if free.
  std::vector<Key> keys_{0};
  uint32_t count_ = 0;
};

// Adds the i-th row to those rows of `sums` that the i-th bag numbers. `ends` says where in
// `numbers` each bag ends. If it is null, each has one number.
void add_rows(size_t width, std::span<const float> rows, std::span<const int64_t> numbers,
              const int64_t* ends, float* sums);

}  // namespace psrun::ps

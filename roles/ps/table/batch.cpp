#include "ps/table/batch.hpp"

#include <algorithm>
#include <bit>

#include "ps/table/hash.hpp"
#include "ps/table/vectors.hpp"

namespace psrun::ps {

void DistinctKeys::begin(size_t most) {
  if (most >= UINT32_MAX) throw Error("too many keys in one step");
  slots_.assign(std::bit_ceil(2 * most + 1), 0);
  if (keys_.size() <= most) keys_.resize(most + 1);
  count_ = 0;
}

// Whether a key is new cannot be predicted, so only a collision takes a branch: a free slot reads
// as the next place in keys_, where the key has just been put.
void DistinctKeys::add(std::span<const Key> keys, int64_t* numbers) {
  const size_t mask = slots_.size() - 1;
  uint32_t count = count_;
  for (const Key key : keys) {
    const uint32_t next = count + 1;
    keys_[next] = key;
    const auto held_by = [&](size_t slot) { return slots_[slot] + (slots_[slot] == 0) * next; };
    size_t slot = mix(key) & mask;
    while (keys_[held_by(slot)] != key) slot = (slot + 1) & mask;
    const uint32_t place = slots_[slot] = held_by(slot);
    count += place == next;
    *numbers++ = place - 1;
  }
  count_ = count;
}

void add_rows(size_t width, std::span<const float> rows, std::span<const int64_t> numbers,
              const int64_t* ends, float* sums) {
  with_widest_vectors([=] {
    for (size_t bag = 0, at = 0; bag * width < rows.size(); ++bag) {
      const float* __restrict row = &rows[bag * width];
      const size_t end = std::min<size_t>(ends != nullptr ? ends[bag] : bag + 1, numbers.size());
      for (; at < end; ++at) {
        float* __restrict sum = sums + numbers[at] * width;
        for (size_t i = 0; i < width; ++i) sum[i] += row[i];
      }
    }
  });
}

}  // namespace psrun::ps

#include "ps/table/index.hpp"

#include <string>
#include <utility>

namespace psrun::ps {
namespace {

constexpr size_t kLargestSegment = 1 << 16;
constexpr size_t kPrefetchDistance = 16;

}  // namespace

Index::Index(const Records& records) : records_(records), used_(1) { entries_.grow(size_); }

// The key's entry, or the free one where it belongs.
size_t Index::locate(Key key) const {
  const uint64_t hash = mix(key);
  const uint64_t mask = mask_of(hash);
  size_t at = probe(hash & mask, hash, mask);
  while (entries_[at] != 0 && records_.key(entries_[at] & mask) != key) {
    at = probe(after(at), hash, mask);
  }
  return at;
}

uint32_t Index::find(Key key) const { return entries_[locate(key)] & mask_of(mix(key)); }

void Index::reserve(size_t count) {
  while (count > capacity()) split();
}

void Index::insert(uint32_t number) { place(number, mix(records_.key(number))); }

inline void Index::place(uint32_t number, uint64_t hash) {
  const uint64_t mask = mask_of(hash);
  size_t at = hash & mask;
  // A probe ends at a free entry. Only keys that were chosen to collide can use up a segment's.
  if (++used_[at / kLargestSegment] == segment_) throw std::length_error("too many keys collide");
  while (entries_[at] != 0) at = after(at);
  entries_[at] = (hash & ~mask) | number;
}

// A probe stops at a free entry, so later keys that had passed over this one move back.
void Index::erase(Key key) {
  const uint64_t mask = mask_of(mix(key));
  size_t gap = locate(key);
  --used_[gap / kLargestSegment];
  for (size_t at = after(gap); entries_[at] != 0; at = after(at)) {
    const size_t home = mix(records_.key(entries_[at] & mask));
    if (((at - home) & (segment_ - 1)) < ((at - gap) & (segment_ - 1))) continue;
    entries_[gap] = entries_[at];
    gap = at;
  }
  entries_[gap] = 0;
}

void Index::renumber(Key key, uint32_t number) {
  Entry& entry = entries_[locate(key)];
  entry = (entry & ~mask_of(mix(key))) | number;
}

void Index::rebuild() {
  std::fill_n(&entries_[0], size_, Entry{});
  std::ranges::fill(used_, 0);
  const size_t count = records_.size();
  while (count > capacity()) add_segment();
  for (size_t number = 1; number <= count; ++number) {
    const uint64_t later = mix(records_.key(std::min(number + kPrefetchDistance, count)));
    __builtin_prefetch(&entries_[later & mask_of(later)]);
    const Key key = records_.key(number);
    if (find(key) != 0) throw Error("key " + std::to_string(key) + " has two rows");
    insert(number);
  }
}

void Index::add_segment() {
  size_ += segment_;
  if (size_ > entries_.size()) entries_.grow(2 * base_);
  if (size_ == 2 * base_) base_ = size_;
  segment_ = std::min(base_, kLargestSegment);
  used_.resize(size_ / segment_);
}

// In three loops without a branch in the first two, so that the records' cache misses overlap.
void Index::split() {
  const size_t first = size_ - base_;
  std::vector<uint32_t> numbers(segment_);
  size_t count = 0;
  for (Entry& entry : std::span(&entries_[first], segment_)) {
    numbers[count] = entry & (base_ - 1);
    count += std::exchange(entry, 0) != 0;
  }
  std::vector<Key> keys(count);
  for (size_t i = 0; i < count; ++i) keys[i] = records_.key(numbers[i]);
  used_[first / kLargestSegment] = 0;
  add_segment();
  for (size_t i = 0; i < count; ++i) place(numbers[i], mix(keys[i]));
}

}  // namespace psrun::ps

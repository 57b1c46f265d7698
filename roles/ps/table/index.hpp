#pragma once

#include <array>
#include <span>
#include <vector>

#include "ps/table/hash.hpp"
#include "ps/table/records.hpp"

namespace psrun::ps {

// Finds a key's record, at a cost of 8 to 11 bytes a key. It is an open-addressed hash table that
// grows by linear hashing: one segment at a time is split in two, and a probe never leaves its
// segment. So a pause for growth is equally short at any size.
class Index {
 public:
  class Search;

  explicit Index(const Records& records);

  size_t bytes() const { return size_ * sizeof(Entry); }

  // Gives a record's number, or 0.
  uint32_t find(Key key) const;

  // Must come before the records are more than `count`.
  void reserve(size_t count);

  // For a record whose key has no entry yet.
  void insert(uint32_t number);
  void erase(Key key);
  void renumber(Key key, uint32_t number);

  // Starts afresh from the records. Throws if two have the same key.
  void rebuild();

 private:
  // 0 if free. Otherwise a record's number and, in the bits that numbers do not need yet, those of
  // its key's hash: the tag, which spares most visits to a wrong record.
  using Entry = uint32_t;

  // The bits of a hash that give its place. A segment that has been split uses one more.
  uint64_t mask_of(uint64_t hash) const {
    return ((hash & (base_ - 1)) < size_ - base_ ? 2 * base_ : base_) - 1;
  }
  size_t after(size_t at) const { return (at & ~(segment_ - 1)) | ((at + 1) & (segment_ - 1)); }
  size_t capacity() const { return base_ / 2 + (size_ - base_ + segment_) / 4; }

  // The first entry from `at` on that is free or has the hash's tag.
  size_t probe(size_t at, uint64_t hash, uint64_t mask) const {
    const auto tag_bits = static_cast<Entry>(~mask);
    while (((entries_[at] ^ hash) & tag_bits) != 0 && entries_[at] != 0) at = after(at);
    return at;
  }

  size_t locate(Key key) const;
  void place(uint32_t number, uint64_t hash);
  void add_segment();
  void split();

  const Records& records_;
  Pages<Entry> entries_;
  std::vector<uint32_t> used_;  // Entries in each segment.
  size_t base_ = 8;             // A power of two. Segments are split until the size is twice this.
  size_t size_ = base_;
  size_t segment_ = base_;
};

// Finds one key after another. It works on later keys meanwhile, so that their cache misses
// overlap: first on a key's entry, then on the record that the entry most likely stands for.
// Records may be added between two calls.
class Index::Search {
 public:
  Search(const Index& index, std::span<const Key> keys) : index_(index), keys_(keys) {
    for (size_t i = 0; i < std::min(2 * kAhead, keys.size()); ++i) fetch_entry(i);
    for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) fetch_record(i);
  }

  [[gnu::always_inline]] uint32_t next() {
    const size_t i = done_++;
    if (i + 2 * kAhead < keys_.size()) fetch_entry(i + 2 * kAhead);
    if (i + kAhead < keys_.size()) fetch_record(i + kAhead);
    const uint32_t guess = guesses_[i % kRing];
    return guess != 0 && index_.records_.key(guess) == keys_[i] ? guess : index_.find(keys_[i]);
  }

 private:
  static constexpr size_t kAhead = 24;
  static constexpr size_t kRing = 32;

  [[gnu::always_inline]] void fetch_entry(size_t i) {
    const uint64_t hash = hashes_[i % (2 * kRing)] = mix(keys_[i]);
    __builtin_prefetch(&index_.entries_[hash & index_.mask_of(hash)]);
  }

  [[gnu::always_inline]] void fetch_record(size_t i) {
    const uint64_t hash = hashes_[i % (2 * kRing)];
    const uint64_t mask = index_.mask_of(hash);
    const uint32_t guess = index_.entries_[index_.probe(hash & mask, hash, mask)] & mask;
    if (guess != 0) index_.records_.prefetch(guess);
    guesses_[i % kRing] = guess;
  }

  const Index& index_;
  std::span<const Key> keys_;
  size_t done_ = 0;
  std::array<uint64_t, 2 * kRing> hashes_;
  std::array<uint32_t, kRing> guesses_;
};

}  // namespace psrun::ps

#pragma once

#include <span>
#include <vector>

#include "ps/table/records.hpp"

namespace psrun::ps {

// Finds a key's record, at a cost of 8 to 11 bytes a key. It is an open-addressed hash table that
// grows by linear hashing: one segment at a time is split in two, and a probe never leaves its
// segment. So a pause for growth is equally short at any size.
class Index {
 public:
  static constexpr size_t kGroup = 64;

  explicit Index(const Records& records);

  size_t bytes() const { return size_ * sizeof(Entry); }

  // These give a record's number, or 0. Up to kGroup keys at once overlap their cache misses.
  uint32_t find(Key key) const;
  void find(std::span<const Key> keys, uint32_t* numbers) const;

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

  size_t probe(size_t at, uint64_t hash, uint64_t mask) const;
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

}  // namespace psrun::ps

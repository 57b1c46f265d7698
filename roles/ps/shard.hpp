#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include <psrun/ps/types.hpp>

#include "ps/pages.hpp"
#include "ps/recency.hpp"

namespace psrun::ps {

// A call to memcpy costs more than the whole of a one-float row.
inline void copy_row(const float* from, size_t width, float* to) {
  if (width == 1) {
    *to = *from;
  } else {
    std::copy_n(from, width, to);
  }
}

// A record is a key followed by its stored row.
constexpr size_t kKeyFloats = sizeof(Key) / sizeof(float);

inline Key key_of(const float* record) {
  Key key = 0;
  std::memcpy(&key, record, sizeof key);
  return key;
}

// One server's rows of one table. Their records lie end to end, and an open-addressed index finds
// them. A key costs 8 bytes there, 5 to 11 in the index, and 12 more if rows are evicted.
class Shard {
 public:
  using Admit = std::function<bool(Key)>;

  // `spec.max_rows` is this shard's own limit.
  explicit Shard(const TableSpec& spec);

  const TableSpec& spec() const { return spec_; }
  size_t size() const { return size_; }
  size_t bytes() const;
  bool evicts() const { return spec_.max_rows != 0 || spec_.max_age != 0; }

  void pull(std::span<const Key> keys, float* weights) const;
  // `admit` says whether a key without a row gets one.
  void push(std::span<const Key> keys, const float* gradients, const Admit& admit = nullptr);
  void assign(std::span<const Key> keys, const float* stored_rows);
  void erase(Key key);
  void end_step();
  void set_learning_rate(float rate) { spec_.optimizer.learning_rate = rate; }

  // Copies out the rows from the `first`, as many as `keys` holds.
  void read(size_t first, std::span<Key> keys, float* stored_rows) const;

  // For a shard that does not evict.
  void clear();

  // Saving and loading. After append(), only more of it or finish_appending() may follow.
  std::span<const float> records() const { return {&records_[0], size_ * stride_}; }
  uint32_t age(size_t position) const { return recency_.age(position + 1); }
  void append(const float* record, uint32_t age);
  void finish_appending();

 private:
  // 0 if free. Otherwise a row's number, from 1, and in the bits that numbers do not need yet those
  // of its hash: the tag, which spares most visits to a wrong row.
  using Slot = uint32_t;

  size_t slot_mask() const { return index_.size() - 1; }
  uint32_t number_in(Slot slot) const { return slot & slot_mask(); }
  uint32_t tag_of(uint64_t hash) const { return hash & ~slot_mask(); }
  float* record(uint32_t number) const { return &records_[(number - 1) * stride_]; }

  size_t probe(size_t start, uint32_t tag) const;
  size_t locate(Key key) const;
  void find(std::span<const Key> keys, float** rows) const;
  void find_or_create(std::span<const Key> keys, float** rows, const Admit& admit);
  float* create(Key key, const Admit& admit);
  void vacate(size_t slot);
  void evict();
  void reserve(size_t count);
  void rebuild_index(size_t count);

  TableSpec spec_;
  size_t stride_;  // Floats in a record.
  size_t size_ = 0;
  Pages<float> records_;
  Pages<Slot> index_;
  Recency recency_;  // Used only if evicts().
};

}  // namespace psrun::ps

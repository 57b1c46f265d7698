#pragma once

#include <algorithm>
#include <span>

#include <psrun/ps/types.hpp>

#include "ps/pages.hpp"

namespace psrun::ps {

// A call to memcpy costs more than the whole of a one-float row.
inline void copy_row(const float* from, size_t width, float* to) {
  if (width == 1) {
    *to = *from;
  } else {
    std::copy_n(from, width, to);
  }
}

// One server's rows of one table. They lie end to end in order of creation, each after its key, and
// an open-addressed index finds them. A key costs 8 bytes there and 11 to 22 in the index.
class Shard {
 public:
  explicit Shard(const TableSpec& spec);

  const TableSpec& spec() const { return spec_; }
  size_t size() const { return size_; }

  void pull(std::span<const Key> keys, float* weights) const;
  void push(std::span<const Key> keys, const float* gradients);
  void assign(std::span<const Key> keys, const float* stored_rows);

  // Copies out the rows from the `first` ever created, as many as `keys` holds.
  void read(size_t first, std::span<Key> keys, float* stored_rows) const;

  void clear();

 private:
  struct Slot {
    uint32_t tag;     // The hash's high half, which spares most visits to a wrong row.
    uint32_t number;  // The row's, from 1; 0 in a free slot.
  };

  float* row(uint32_t number) const;
  Key key_of(const float* row) const;
  size_t probe(size_t start, uint32_t tag) const;
  size_t locate(Key key) const;
  void find(std::span<const Key> keys, float** rows) const;
  void find_or_create(std::span<const Key> keys, float** rows);
  float* create(Key key);
  void reserve(size_t count);

  TableSpec spec_;
  size_t stride_;  // Floats from one row to the next.
  size_t size_ = 0;
  Pages<float> rows_;
  Pages<Slot> index_;
};

}  // namespace psrun::ps

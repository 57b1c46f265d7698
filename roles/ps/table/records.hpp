#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <psrun/ps/types.hpp>

#include "ps/table/pages.hpp"

namespace psrun::ps {

// A call to memcpy costs more than the whole of a narrow row.
inline void copy_row(const float* from, size_t width, float* to) {
  constexpr size_t kAtOnce = 8;
  if (width == 1) {
    *to = *from;
  } else if (width >= kAtOnce && width <= 2 * kAtOnce) {
    std::memcpy(to, from, kAtOnce * sizeof(float));
    std::memcpy(to + width - kAtOnce, from + width - kAtOnce, kAtOnce * sizeof(float));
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

// Records of one size, end to end. They are numbered from 1, so that 0 can mean none.
class Records {
 public:
  explicit Records(size_t stored_width) : stride_(kKeyFloats + stored_width) {}

  size_t size() const { return size_; }
  size_t stride() const { return stride_; }
  float* operator[](uint32_t number) const { return &floats_[(number - 1) * stride_]; }
  float* row(uint32_t number) const { return (*this)[number] + kKeyFloats; }
  Key key(uint32_t number) const { return key_of((*this)[number]); }

  // It may move the records.
  void reserve(size_t count) {
    if (count * stride_ > floats_.size()) floats_.grow(std::bit_ceil(count * stride_));
  }

  // Needs room, and leaves the row as it finds it.
  uint32_t add(Key key) {
    if (size_ == UINT32_MAX) throw std::length_error("a table is full: use more servers");
    std::memcpy((*this)[++size_], &key, sizeof key);
    return size_;
  }

  void truncate(size_t size) { size_ = size; }

  // Of a wide record only the start, since the processor fetches the rest by itself. GCC
  // would drop a call to it, as one without effect.
  [[gnu::always_inline]] void prefetch(uint32_t number) const {
    const size_t ahead = std::min(stride_, 4 * kLineFloats);
    const float* start = (*this)[number];
    for (size_t at = 0; at + kKeyFloats < ahead; at += kLineFloats) __builtin_prefetch(start + at);
    __builtin_prefetch(start + ahead - 1);
  }

 private:
  static constexpr size_t kLineFloats = 64 / sizeof(float);

  size_t stride_;  // Floats in a record.
  size_t size_ = 0;
  Pages<float> floats_;
};

}  // namespace psrun::ps

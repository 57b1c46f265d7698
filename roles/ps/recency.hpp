#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

#include "ps/pages.hpp"

namespace psrun::ps {

// Row numbers in the order of their last push, as a ring through entry 0, which is no row's.
class Recency {
 public:
  struct Entry {
    uint32_t older;
    uint32_t newer;
    uint32_t step;
  };

  void reserve(size_t rows) {
    if (rows >= entries_.size()) entries_.grow(std::bit_ceil(rows + 1));
  }

  void end_step() { ++now_; }
  uint32_t oldest() const { return entries_[0].newer; }
  uint32_t age(uint32_t row) const { return now_ - entries_[row].step; }

  void add(uint32_t row, uint32_t age = 0) { put(row, {entries_[0].older, 0, now_ - age}); }

  void remove(uint32_t row) {
    const Entry entry = entries_[row];
    entries_[entry.older].newer = entry.newer;
    entries_[entry.newer].older = entry.older;
  }

  void renumber(uint32_t from, uint32_t to) { put(to, entries_[from]); }

  // For rows 1 to `count`, which were added with their ages in any order.
  void sort(size_t count) {
    std::vector<uint32_t> rows(count);
    std::iota(rows.begin(), rows.end(), 1);
    std::ranges::sort(rows, std::greater(), [this](uint32_t row) { return age(row); });
    entries_[0] = {};
    for (const uint32_t row : rows) add(row, age(row));
  }

 private:
  void put(uint32_t row, Entry entry) {
    entries_[row] = entry;
    entries_[entry.older].newer = entries_[entry.newer].older = row;
  }

  Pages<Entry> entries_;
  uint32_t now_ = 0;
};

}  // namespace psrun::ps

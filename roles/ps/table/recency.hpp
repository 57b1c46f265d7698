#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <tuple>
#include <vector>

#include "ps/table/pages.hpp"

namespace psrun::ps {

// When a row was last pushed, as a save keeps it.
struct Stamp {
  uint32_t age = 0;   // In steps.
  uint32_t rank = 0;  // Orders the rows of one age, from the first that was pushed.
};

// Record numbers in the order of their last push, as a ring through entry 0, which is no record's.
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
  uint32_t steps() const { return now_; }
  void set_steps(uint32_t steps) { now_ = steps; }  // Before any row is added.
  uint32_t oldest() const { return entries_[0].newer; }
  uint32_t age(uint32_t row) const { return now_ - entries_[row].step; }

  void add(uint32_t row, uint32_t age = 0) { put(row, {entries_[0].older, 0, now_ - age}); }

  void remove(uint32_t row) {
    const Entry entry = entries_[row];
    entries_[entry.older].newer = entry.newer;
    entries_[entry.newer].older = entry.older;
  }

  void renumber(uint32_t from, uint32_t to) { put(to, entries_[from]); }

  // By record number, for rows 1 to `count`.
  std::vector<uint32_t> ranks(size_t count) const {
    std::vector<uint32_t> ranks(count + 1);
    for (uint32_t rank = 0, row = 0; rank < count; ++rank) ranks[row = entries_[row].newer] = rank;
    return ranks;
  }

  // Copying: the ring of so many rows, and a part of it to put back.
  std::span<const Entry> ring(size_t rows) const {
    return rows > 0 ? std::span(&entries_[0], rows + 1) : std::span<Entry>();
  }
  void restore(size_t first, std::span<const Entry> part) {
    reserve(first + part.size() - 1);
    std::ranges::copy(part, &entries_[first]);
  }

  // Loading: stamp rows 1 to `count` in any order, and then sort them.
  void stamp(uint32_t row, Stamp stamp) { entries_[row] = {stamp.rank, 0, now_ - stamp.age}; }

  void sort(size_t count) {
    std::vector<uint32_t> rows(count);
    std::iota(rows.begin(), rows.end(), 1);
    std::ranges::sort(
        rows, {}, [this](uint32_t row) { return std::tuple(~age(row), entries_[row].older, row); });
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

#pragma once

#include <vector>

#include "ps/table/changes.hpp"
#include "ps/table/records.hpp"

namespace psrun::ps {

// Record numbers in the order of their keys' hashes. At first they are only dealt into buckets.
// Each bucket is sorted when it is reached, so the disk need not wait for the whole sort.
class HashOrder {
 public:
  // Of all records, or `only` of those that have changed.
  HashOrder(const Records& records, const Changes* only);

  size_t size() const { return entries_.size(); }

  uint32_t operator[](size_t position) {
    while (position >= sorted_) sort_next_bucket();
    return entries_[position];
  }

 private:
  void sort_next_bucket();

  const Records& records_;
  std::vector<uint64_t> entries_;  // The high half of a hash, and then the number.
  int bucket_bits_;
  std::vector<uint32_t> bucket_ends_;
  size_t next_bucket_ = 0;
  size_t sorted_ = 0;  // Entries.
};

}  // namespace psrun::ps

#pragma once

#include <map>
#include <span>

#include "ps/table/recency.hpp"
#include "ps/table/records.hpp"

namespace psrun::ps {

// A shard's records as they were at one moment. They are read piece by piece while the shard goes
// on changing, so it puts aside each record that changes before its turn.
class FrozenRows {
 public:
  // `recency` is empty unless the shard evicts.
  FrozenRows(const Records& records, std::span<const Recency::Entry> recency)
      : records_(records), size_(records.size()), recency_(recency.begin(), recency.end()) {}

  // `row` is what the record had before its change.
  void preserve(uint32_t number, const float* row) {
    if (number <= read_ || number > size_) return;
    const auto [entry, is_first] = preserved_.try_emplace(number);
    if (!is_first) return;
    entry->second.assign(records_[number], records_.row(number));
    entry->second.insert(entry->second.end(), row, row + records_.stride() - kKeyFloats);
  }

  // Both give about so many bytes, and none at the end.
  std::vector<float> next_records(size_t bytes) {
    const size_t stride = records_.stride();
    const size_t first = read_ + 1;
    read_ = std::min(size_, first + bytes / (stride * sizeof(float)));
    if (read_ < first) return {};
    std::vector<float> piece(records_[first], records_[read_] + stride);
    while (!preserved_.empty() && preserved_.begin()->first <= read_) {
      const auto kept = preserved_.extract(preserved_.begin());
      std::ranges::copy(kept.mapped(), &piece[(kept.key() - first) * stride]);
    }
    return piece;
  }

  std::span<const Recency::Entry> next_recency(size_t bytes) {
    const auto rest = std::span(recency_).subspan(recency_read_);
    const auto piece = rest.first(std::min(rest.size(), bytes / sizeof(Recency::Entry)));
    recency_read_ += piece.size();
    return piece;
  }

  size_t recency_read() const { return recency_read_; }

 private:
  const Records& records_;
  const size_t size_;
  const std::vector<Recency::Entry> recency_;
  size_t read_ = 0;
  size_t recency_read_ = 0;
  std::map<uint32_t, std::vector<float>> preserved_;  // By number.
};

}  // namespace psrun::ps

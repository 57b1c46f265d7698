#pragma once

#include <vector>

#include "train/data/rows.hpp"

namespace psrun::train {

// A feature of a batch's row. `key` is its place in Batch::keys().
struct Term {
  uint32_t key;
  float value;
};

// Some rows, and the distinct ids in them: each is pulled and pushed once.
class Batch {
 public:
  // Replaces the contents with the next `rows` rows, or fewer. False if none were left.
  bool fill(RowReader& reader, size_t rows);

  size_t size() const { return positive_.size(); }
  std::span<const uint64_t> keys() const { return keys_; }
  bool positive(size_t row) const { return positive_[row]; }
  float weight(size_t row) const { return weights_[row]; }
  double total_weight() const;

  // The sum of all absolute values, with 1 for each row's bias.
  double magnitude() const { return magnitude_; }

  std::span<const Term> terms(size_t row) const {
    return std::span(terms_).subspan(starts_[row], starts_[row + 1] - starts_[row]);
  }

 private:
  void number_the_ids();

  std::vector<bool> positive_;
  std::vector<float> weights_;
  std::vector<size_t> starts_;
  std::vector<Feature> features_;
  std::vector<Term> terms_;
  std::vector<uint64_t> keys_;
  std::vector<uint32_t> slots_;
  double magnitude_ = 0;
};

}  // namespace psrun::train

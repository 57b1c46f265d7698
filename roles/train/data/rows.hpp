#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "ps/table/hash.hpp"

namespace psrun::train {

struct Feature {
  uint64_t id;
  float value;

  bool operator==(const Feature&) const = default;
};

struct Row {
  int label = 0;  // 1, or for the other class 0 or -1.
  std::span<const Feature> features;
  float weight = 1;  // A row without a label has 0.
};

// Checkpoints store sums of this, so it must not change.
inline uint64_t hash_of(const Row& row) {
  uint64_t hash = row.label == 1 ? 1 : 0;
  if (row.weight != 1) hash += ps::mix(std::bit_cast<uint32_t>(row.weight));
  for (const Feature& feature : row.features) {
    hash += ps::mix(ps::mix(feature.id) + std::bit_cast<uint32_t>(feature.value));
  }
  return ps::mix(hash);
}

// Every `count`th row from the `index`th. Dealing rows rather than bytes or files makes a trainer's
// share independent of how the data is stored.
struct Share {
  uint64_t index = 0;
  uint64_t count = 1;
};

// Tells one set of rows from another, however they are stored. Each field is a sum over the rows,
// so the shares' fingerprints add up to the whole's.
struct Fingerprint {
  uint64_t rows = 0;
  uint32_t content = 0;
  uint32_t order = 0;

  bool operator==(const Fingerprint&) const = default;
};

class RowReader {
 public:
  virtual ~RowReader() = default;

  // False from the end on. The features are valid until the next call.
  virtual bool next(Row& row) = 0;
};

}  // namespace psrun::train

#pragma once

#include <string>

#include "train/data/rows.hpp"
#include "train/options.hpp"

namespace psrun::train {

// What a checkpoint was made from. It is stored as it is in memory.
struct Origin {
  Fingerprint data;
  uint64_t seed = 0;
  float learning_rate = 0;
  float l1 = 0;
  float l2 = 0;
  uint32_t initial_weights = 0;  // The checksum of --init_model's, or 0.
  uint32_t sharded = 0;
  uint32_t asynchronous = 0;
};

Origin origin_of(const Options& options);

// In what `saved` differs, worded to follow "was made"; empty if training may go on from it.
std::string difference(const Origin& saved, const Origin& wanted);

}  // namespace psrun::train

#pragma once

#include <memory>

#include "train/data/rows.hpp"

namespace psrun::train {

// Made-up advert impressions. The seed chooses the rows; the rule behind the clicks is always the
// same, and part of it lies in pairs of features, which only a factorization machine can learn.
std::unique_ptr<RowReader> generate_clicks(uint64_t rows, uint64_t seed, Share share);

}  // namespace psrun::train

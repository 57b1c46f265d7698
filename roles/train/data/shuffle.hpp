#pragma once

#include <memory>

#include "train/data/rows.hpp"

namespace psrun::train {

// Shuffles within windows of bounded size, so that memory does not grow with the data.
std::unique_ptr<RowReader> shuffle(std::unique_ptr<RowReader> rows, uint64_t seed);

}  // namespace psrun::train

// Turns a table's cells into features. It needs no look at other rows, so every trainer and every
// later run agrees. Saved models hold these ids, so they must not change.
#pragma once

#include <string_view>
#include <vector>

#include "train/data/rows.hpp"

namespace psrun::train {

uint64_t hash_text(std::string_view text, uint64_t seed = 0);

enum class CellKind { kMissing, kNumber, kText };

// A missing value or a text is one feature. A number is two: a wide range, and a narrow one. But
// outside a numeric column a whole number may be a code, and stands for itself in place of the
// last.
CellKind add_cell(std::string_view cell, uint64_t column, bool numeric,
                  std::vector<Feature>& features);

}  // namespace psrun::train

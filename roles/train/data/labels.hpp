#pragma once

#include "train/data/line_reader.hpp"

namespace psrun::train {

// Both fail at the current line of `lines`.
int read_label(std::string_view word, const LineReader& lines);  // 1, 0 or -1.
float read_weight(std::string_view word, const LineReader& lines);

}  // namespace psrun::train

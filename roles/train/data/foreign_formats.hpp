// Files that people bring and train does not read. Each is refused by name.
#pragma once

#include "train/data/line_reader.hpp"

namespace psrun::train {

void refuse_parquet(const std::string& path);
void refuse_vowpal_wabbit(std::string_view first_row, const LineReader& lines);

}  // namespace psrun::train

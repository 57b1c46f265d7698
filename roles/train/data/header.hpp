#pragma once

#include <vector>

#include "train/data/layout.hpp"
#include "train/data/line_reader.hpp"

namespace psrun::train {

// Decides what each of a table's columns is for. `names` are in lower case, and come from the
// current line of `lines`.
Columns choose_columns(const std::vector<std::string>& names, const Layout& layout,
                       const LineReader& lines);

}  // namespace psrun::train

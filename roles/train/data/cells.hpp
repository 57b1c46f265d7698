#pragma once

#include <vector>

#include "train/data/line_reader.hpp"

namespace psrun::train {

constexpr size_t kMaxColumns = 10'000;

// The most frequent of tab , ; and | outside quotes, or 0 if there is none. A tie fails.
char guess_separator(std::string_view line, const LineReader& lines);

// Splits a row as RFC 4180 does, and drops the spaces around each cell. While a quote is open, it
// takes further lines from `lines`.
void split_cells(std::string_view line, char separator, LineReader& lines,
                 std::vector<std::string>& cells);

}  // namespace psrun::train

#include "train/data/labels.hpp"

#include <cmath>

#include "train/data/words.hpp"

namespace psrun::train {

int read_label(std::string_view word, const LineReader& lines) {
  const double value = parse_number<double>(word).value_or(NAN);
  if (value == 1 || value == 0 || value == -1) return static_cast<int>(value);
  const std::string lower = lowercase(word);
  if (lower == "true" || lower == "yes") return 1;
  if (lower == "false" || lower == "no") return 0;
  lines.fail("bad label " + quote(word) +
             "; there are two classes: -1 and 1, or 0 and 1. For other words in a table, name one "
             "with --positive");
}

float read_weight(std::string_view word, const LineReader& lines) {
  const double value = parse_number<double>(word).value_or(NAN);
  if (value >= 0 && value <= 1e12) return static_cast<float>(value);
  lines.fail("bad weight " + quote(word) + "; give each row a number from 0 to 1e12");
}

}  // namespace psrun::train

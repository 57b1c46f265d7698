#include "train/data/foreign_formats.hpp"

#include <algorithm>
#include <fstream>

#include "train/data/words.hpp"

namespace psrun::train {

// A header may begin with the same letters, but then no control character follows.
void refuse_parquet(const std::string& path) {
  std::string start(5, ' ');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start != "PAR1\x15") return;
  throw std::runtime_error(path +
                           " is a Parquet file; convert it to CSV, as with pandas: "
                           "pandas.read_parquet(FILE).to_csv('data.csv', index=False)");
}

// "1 |user age:31 berlin |item 4711". A row of Criteo's with bars has no feature after a space.
void refuse_vowpal_wabbit(std::string_view first_row, const LineReader& lines) {
  const size_t bar = first_row.find('|');
  if (bar == std::string_view::npos || first_row.find_first_of("#,;\t") < bar) return;
  const std::string_view label = first_row.substr(0, first_row.find_first_of(" |"));
  const bool has_features = first_row.find(' ', bar) != std::string_view::npos;
  if (!has_features || std::ranges::count(first_row, '|') >= 38) return;
  if (label.empty() ? bar > 0 || first_row.ends_with('|') : !parse_number<double>(label)) return;
  lines.fail(
      "this is Vowpal Wabbit's format; convert it to CSV, with a column for the label and for each "
      "namespace, or number its features and write it as LIBSVM");
}

}  // namespace psrun::train

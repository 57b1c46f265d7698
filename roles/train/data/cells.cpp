#include "train/data/cells.hpp"

#include <algorithm>
#include <array>

#include "train/data/words.hpp"

namespace psrun::train {
namespace {

constexpr std::string_view kSeparators = "\t,;|";

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Starts after the opening quote, and leaves what follows the closing one in `rest`.
std::string take_quoted(std::string_view& rest, LineReader& lines) {
  std::string cell;
  while (true) {
    const size_t end = rest.find('"');
    cell += rest.substr(0, end);
    if (end == std::string_view::npos) {
      cell += '\n';
      if (!lines.continue_row(rest)) lines.fail("a quote is never closed");
      continue;
    }
    rest.remove_prefix(end + 1);
    if (!rest.starts_with('"')) return std::string(trim(cell));
    cell += '"';
    rest.remove_prefix(1);
  }
}

}  // namespace

char guess_separator(std::string_view line, const LineReader& lines) {
  std::array<size_t, kSeparators.size()> counts{};
  bool quoted = false;
  for (const char c : line) {
    quoted ^= c == '"';
    const size_t which = kSeparators.find(c);
    if (!quoted && which != std::string_view::npos) ++counts[which];
  }
  const auto most = std::ranges::max_element(counts);
  if (*most == 0) return 0;
  if (std::ranges::count(counts, *most) > 1) {
    lines.fail("cannot tell what separates the columns; give --separator");
  }
  return kSeparators[most - counts.begin()];
}

void split_cells(std::string_view line, char separator, LineReader& lines,
                 std::vector<std::string>& cells) {
  const auto skip_spaces = [&] {
    while (separator != ' ' && line.starts_with(' ')) line.remove_prefix(1);
  };
  for (cells.clear(); cells.size() < kMaxColumns; line.remove_prefix(1)) {
    skip_spaces();
    if (line.starts_with('"')) {
      line.remove_prefix(1);
      cells.push_back(take_quoted(line, lines));
      skip_spaces();
    } else {
      const size_t length = std::ranges::find(line, separator) - line.begin();
      cells.emplace_back(trim(line.substr(0, length)));
      line.remove_prefix(length);
    }
    if (line.empty()) return;
    if (line[0] != separator) {
      lines.fail(quote(line) + " follows a closing quote; within quotes, write a quote as \"\"");
    }
  }
  lines.fail("the row has more than 10,000 cells; give such data as LIBSVM");
}

}  // namespace psrun::train

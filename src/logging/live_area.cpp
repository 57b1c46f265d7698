#include "logging/live_area.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace psrun {
namespace {

/// A row that wrapped could not be erased. From U+2E80 on, characters may be two cells wide.
std::string fitted(std::string_view text, int columns) {
  std::string row;
  while (!text.empty()) {
    const Character character = take_character(text);
    columns -= character.code >= U'\u2e80' ? 2 : 1;
    if (columns <= 0) break;
    row += character.bytes;
  }
  return row;
}

}  // namespace

void LiveArea::set_row(const std::string& key, const std::string& text) {
  if (text.empty()) {
    rows_.erase(key);
  } else {
    rows_[key] = text;
  }
}

std::string LiveArea::redraw(const std::string& live_line) {
  if (rows_.empty() && live_line.empty()) return erase();
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) size = {24, 80};
  // What has scrolled off the top could not be erased either.
  const std::size_t room = std::max(size.ws_row - 3, 0);
  Strings lines;
  for (auto row = rows_.begin(); row != rows_.end() && lines.size() < room; ++row)
    lines.push_back(row->second);
  if (rows_.size() > room && room > 0)
    lines.push_back(cat("... and ", rows_.size() - room, " more"));
  if (!live_line.empty()) lines.push_back(live_line);
  for (std::string& line : lines) line = fitted(line, size.ws_col);
  const std::string wanted = join(lines, "\n");
  if (wanted == drawn_) return "";
  const std::string wipe = drawn_.empty() ? "\r\x1b[K" : erase();
  drawn_ = wanted;
  return wipe + wanted;
}

std::string LiveArea::erase() {
  if (drawn_.empty()) return "";
  const auto above = std::ranges::count(std::exchange(drawn_, {}), '\n');
  return above == 0 ? "\r\x1b[K" : cat("\r\x1b[", above, "A\x1b[J");
}

}  // namespace psrun

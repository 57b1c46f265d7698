#include "logging/line_tagger.hpp"

#include <algorithm>

namespace psrun {

void LineTagger::emit(std::string_view rest, std::string& out) {
  out += tag_;
  if (!unfinished_.empty()) out += unfinished_;
  out += rest;
  out += '\n';
  unfinished_.clear();
}

void LineTagger::feed(std::string_view bytes, std::string& out) {
  // Each kind of line end is searched for once, not once a line.
  std::size_t newline = bytes.find('\n');
  std::size_t carriage_return = bytes.find('\r');
  for (std::size_t at = 0; at < bytes.size();) {
    if (newline < at) newline = bytes.find('\n', at);
    if (carriage_return < at) carriage_return = bytes.find('\r', at);
    const std::size_t end = std::min({newline, carriage_return, bytes.size()});
    const std::size_t room = max_line_ - unfinished_.size();
    if (end - at > room) {
      emit(bytes.substr(at, room), out);
      at += room;
      continue;
    }
    const std::string_view piece = bytes.substr(at, end - at);
    if (end == bytes.size()) {
      unfinished_ += piece;
      return;
    }
    const bool blank = piece.empty() && unfinished_.empty();
    if (!blank || (end == newline && !after_return_)) emit(piece, out);
    after_return_ = end == carriage_return && (!blank || after_return_);
    at = end + 1;
  }
}

void LineTagger::flush(std::string& out) {
  if (!unfinished_.empty()) emit("", out);
  unfinished_.shrink_to_fit();
}

}  // namespace psrun

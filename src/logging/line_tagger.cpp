#include "logging/line_tagger.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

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
      break;
    }
    at = end + 1;
    if (redraw_interval_ > 0s && (end == carriage_return || after_return_)) {
      end_redrawn(piece, end == newline, out);
      continue;
    }
    const bool blank = piece.empty() && unfinished_.empty();
    if (!blank || (end == newline && !after_return_)) emit(piece, out);
    after_return_ = end == carriage_return && (!blank || after_return_);
  }
  if (drawn_ == shown_ || drawn_.empty() || redraw_interval_ == kNever ||
      monotonic_now() < show_at_)
    return;
  shown_ = drawn_;
  show_at_ = monotonic_now() + redraw_interval_;
  out += cat(tag_, drawn_, "\n");
}

void LineTagger::end_redrawn(std::string_view rest, bool line_ends, std::string& out) {
  constexpr std::string_view kCursorUp = "\x1b[A";
  if (const std::string state = std::exchange(unfinished_, {}).append(rest); !state.empty()) {
    nested_ = state.ends_with(kCursorUp);
    drawn_ = replace_all(state, kCursorUp, "");
    // A bar is wiped with blanks.
    if (trim(drawn_).empty()) drawn_.clear();
  }
  after_return_ = !line_ends || nested_;
  if (after_return_) return;
  if (drawn_.empty() || drawn_ != shown_) emit(drawn_, out);
  drawn_ = shown_ = "";
}

std::string LineTagger::open_line() const {
  const std::string& line = unfinished_.empty() ? drawn_ : unfinished_;
  return line.empty() ? "" : tag_ + line;
}

void LineTagger::flush(std::string& out) {
  if (after_return_ && redraw_interval_ > 0s) end_redrawn("", false, out);
  if (drawn_ != shown_ && !drawn_.empty()) emit(std::exchange(drawn_, {}), out);
  if (!unfinished_.empty()) emit("", out);
  unfinished_.shrink_to_fit();
}

}  // namespace psrun

#pragma once

#include <string>
#include <string_view>

#include "base/time.hpp"

namespace psrun {

/// Turns one process's bytes into whole console lines, one tag each. A line longer than `max_line`
/// is shown in pieces.
///
/// A bare `\r`, as progress bars write, ends a line too. With a `redraw_interval` it begins the
/// line again, which is then shown that often, and in its last state.
class LineTagger {
 public:
  explicit LineTagger(std::string tag, std::size_t max_line = kMaxLine,
                      Duration redraw_interval = {})
      : tag_(std::move(tag)), max_line_(max_line), redraw_interval_(redraw_interval) {}

  static constexpr std::size_t kMaxLine = 64 << 10;

  void feed(std::string_view bytes, std::string& out);

  /// The process has ended: its unfinished line, if any, is all there will be.
  void flush(std::string& out);

  /// The line that has yet to end, with its tag. Empty if there is none.
  std::string open_line() const;

 private:
  void end_redrawn(std::string_view rest, bool line_ends, std::string& out);
  void emit(std::string_view rest, std::string& out);

  std::string tag_;
  std::size_t max_line_;
  Duration redraw_interval_;
  std::string unfinished_;
  std::string drawn_;  ///< The line's last whole state.
  std::string shown_;  ///< And the last that was shown.
  Time show_at_{};
  bool nested_ = false;        ///< It is an inner bar, so the next `\n` only goes back down to it.
  bool after_return_ = false;  ///< `\r` ended the last line, or began this one again.
};

}  // namespace psrun

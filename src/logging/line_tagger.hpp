#pragma once

#include <string>
#include <string_view>

namespace psrun {

/// Turns one process's bytes into whole console lines, one tag each. A bare `\r`, as progress bars
/// write, ends a line too. A line longer than `max_line` is shown in pieces.
class LineTagger {
 public:
  explicit LineTagger(std::string tag, std::size_t max_line = 64 << 10)
      : tag_(std::move(tag)), max_line_(max_line) {}

  void feed(std::string_view bytes, std::string& out);

  /// The process has ended: its unfinished line, if any, is all there will be.
  void flush(std::string& out);

 private:
  void emit(std::string_view rest, std::string& out);

  std::string tag_;
  std::size_t max_line_;
  std::string unfinished_;
  bool after_return_ = false;  ///< `\r` ended a line, so a `\n` now ends nothing new.
};

}  // namespace psrun

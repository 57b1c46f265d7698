#pragma once

#include <string>

#include "logging/console.hpp"

namespace psrun {

/// One process's output: the file first, then the console. A full disk is a warning.
class Capture {
 public:
  /// Appends to `path`. Without `source` the console shows nothing. With `max_bytes`, a full log is
  /// renamed to rotated_name(path) and a new one begun. Throws Error.
  Capture(std::string path, std::int64_t max_bytes, Console& console, Console::Source source);

  void add(std::string_view bytes);

  /// No more will come for now.
  void flush();

  /// Nothing more will come. Gives up the descriptor, which would slow every later spawn.
  void close();

  /// The end of what was added.
  std::string tail() const;

  static std::string rotated_name(const std::string& name) { return name + ".old"; }

 private:
  void open();
  void append(std::string_view bytes);
  void rotate();

  std::string path_;
  std::int64_t max_bytes_;
  Console& console_;
  Console::Source source_;
  FileSpan written_;          ///< What this process has put into the current file.
  std::string earlier_tail_;  ///< What came before that and is in no open file.
  bool unflushed_ = false;
};

}  // namespace psrun

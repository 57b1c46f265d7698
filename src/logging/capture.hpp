#pragma once

#include <array>

#include "logging/log_file.hpp"
#include "logging/log_writer.hpp"
#include "logging/output_tail.hpp"

namespace psrun {

/// One process's output: the file first, then the console. Its end is kept in memory.
class Capture {
 public:
  /// For stdout and stderr. Without a source, the console shows nothing of that stream.
  using Sources = std::array<Console::Source, 2>;

  Capture(LogFile file, LogWriter& writer, Console& console, Sources sources);

  void add(std::string_view bytes, bool errors = false);

  /// No more will come for now.
  void flush();

  const OutputTail& tail() const { return tail_; }

 private:
  std::shared_ptr<LogFile> file_;
  LogWriter& writer_;
  Console& console_;
  Sources sources_;
  OutputTail tail_;
  bool unflushed_ = false;
};

}  // namespace psrun

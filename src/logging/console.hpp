#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "base/files.hpp"
#include "logging/line_tagger.hpp"

namespace psrun {

/// Where bytes that were written to a log can be read again.
struct FileSpan {
  std::shared_ptr<const Fd> file;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct ConsoleStyle {
  bool timestamps = false;
  bool rows = false;  ///< Lines that have yet to end are redrawn in place.
  bool marked =
      false;  ///< A fan-out reads stdout, and takes rows and stderr from it by their marks.
};

/// One process's stream to the console. Only the console touches its members.
struct ConsoleSource {
  enum class Stream : std::uint8_t { kOutput, kErrors, kMarked };

  LineTagger tagger;
  Stream stream = Stream::kOutput;
  std::string row_key;
  std::string row;
  std::list<FileSpan> backlog;
  std::size_t rotations_in_backlog = 0;
  bool flush_after_backlog = false;
};

/// Everything on stdout and stderr goes through one thread, so a slow reader never holds up the
/// job. Little is kept in memory: when the reader falls behind, it catches up from the log files.
class Console {
 public:
  using Source = std::shared_ptr<ConsoleSource>;

  explicit Console(ConsoleStyle style = {});
  ~Console();

  /// `saved` is where the same bytes lie in the log, if they could be written there.
  void show(const Source& source, std::string_view bytes, const FileSpan& saved);

  /// For output that has no log. The caller holds back while congested().
  void pass(const Source& source, std::string_view bytes);
  bool congested() const;
  static constexpr Duration kCongestionPause = 1ms;  ///< Until it asks again.

  /// Shows the source's unfinished line.
  void flush(const Source& source);

  /// To stderr, in order with the output.
  void say(std::string text);

  /// Kept below all output, on a terminal. Empty: none.
  void set_live_line(std::string text);

  /// Whether the reader has taken something in the last 5 s, or has had nothing to take.
  bool moving() const;

  enum class Patience : std::uint8_t { kAsUsual, kRenewed, kOver };

  /// Shows what is left, then `report`. Gives up on a reader that takes nothing for 5 s.
  void finish(std::string report, const std::function<Patience()>& ask);

 private:
  class Writer;
  std::shared_ptr<Writer> writer_;
};

}  // namespace psrun

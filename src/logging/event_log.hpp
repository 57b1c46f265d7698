#pragma once

#include "logging/log_file.hpp"
#include "logging/log_folder.hpp"
#include "logging/log_writer.hpp"

namespace psrun {

/// events.jsonl. A follower in the leader's folder writes nothing: the leader has its events too.
class EventLog {
 public:
  EventLog(const std::shared_ptr<LogFolder>& folder, LogWriter& writer);

  /// From now on it writes in any folder. `unheard` are its own lines that the last leader lacks.
  void lead(const std::string& unheard = "");

  /// Another node has come to lead.
  void follow();

  void add(const std::string& line) { unwritten_ += line; }

  /// A follower's first call must come after the leader has opened its own folder.
  void flush();

 private:
  struct File {
    std::shared_ptr<LogFolder> folder;
    LogFile log;
    std::optional<bool> wanted;
  };

  std::shared_ptr<File> file_;
  LogWriter& writer_;
  std::string unwritten_;
};

}  // namespace psrun

#include "logging/event_log.hpp"

namespace psrun {

EventLog::EventLog(const std::shared_ptr<LogFolder>& folder, LogWriter& writer)
    : file_(
          std::make_shared<File>(File{folder, LogFile(cat(folder->path(), "/", kEventsFile), 0)})),
      writer_(writer) {}

void EventLog::lead(const std::string& unheard) {
  flush();
  writer_.post({[file = file_, unheard] {
    file->folder->mark_as_leaders();
    file->folder->claim({kEventsFile});
    if (std::exchange(file->wanted, true) == false) file->log.append(unheard);
  }});
}

void EventLog::follow() {
  writer_.post({[file = file_] { file->wanted.reset(); }});
}

void EventLog::flush() {
  if (unwritten_.empty()) return;
  const std::size_t bytes = unwritten_.size();
  const auto write = [file = file_, lines = std::exchange(unwritten_, {})] {
    if (!file->wanted) {
      file->wanted = !file->folder->is_leaders();
      if (*file->wanted) file->folder->claim({kEventsFile});
    }
    if (*file->wanted) file->log.append(lines);
  };
  writer_.post({.write = write, .bytes = bytes});
}

}  // namespace psrun

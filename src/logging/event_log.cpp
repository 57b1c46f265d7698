#include "logging/event_log.hpp"

namespace psrun {
namespace {

constexpr const char* kEventsFile = "events.jsonl";

}  // namespace

EventLog::EventLog(std::shared_ptr<LogFolder> folder, LogWriter& writer, bool leads)
    : file_(
          std::make_shared<File>(File{folder, LogFile(cat(folder->path(), "/", kEventsFile), 0)})),
      writer_(writer),
      leads_(leads) {
  if (leads) writer_.post({[folder = std::move(folder)] { folder->mark_as_leaders(); }});
}

void EventLog::flush() {
  if (unwritten_.empty()) return;
  const std::size_t bytes = unwritten_.size();
  const auto write = [file = file_, leads = leads_, lines = std::exchange(unwritten_, {})] {
    if (!file->wanted) {
      file->wanted = leads || !file->folder->is_leaders();
      if (*file->wanted) file->folder->claim({kEventsFile});
    }
    if (*file->wanted) file->log.append(lines);
  };
  writer_.post({.write = write, .bytes = bytes});
}

}  // namespace psrun

#include "logging/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "logging/live_area.hpp"
#include "logging/messages.hpp"
#include "logging/outlet.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMemoryBudget = 256 << 10;
constexpr std::size_t kWriteBytes = 128 << 10;

/// A span holds its log open after a rotation, and so keeps its disk space.
constexpr std::size_t kMaxBacklogRotations = 3;
constexpr std::size_t kMaxBacklogSpans = 100'000;

constexpr Duration kReaderPatience = 5s;
constexpr Duration kLastWordsPatience = 500ms;

constexpr std::string_view kErrorsMark{"\0e", 2};
constexpr std::string_view kRowMark{"\0r", 2};

std::string with_prefix(std::string_view prefix, std::string_view lines) {
  if (lines.empty()) return "";
  lines.remove_suffix(1);
  return cat(prefix, replace_all(lines, "\n", cat("\n", prefix)), "\n");
}

void drop_first_span(ConsoleSource& source) {
  const auto file = source.backlog.front().file;
  source.backlog.pop_front();
  if (!source.backlog.empty() && source.backlog.front().file != file) --source.rotations_in_backlog;
}

bool outlets_are_one() {
  struct stat out {};
  struct stat errors {};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &errors) == 0 &&
         out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

}  // namespace

class Console::Writer {
 public:
  struct Item {
    enum class Kind : std::uint8_t { kBytes, kBacklog, kFlush, kMessage };
    Kind kind;
    Source source;
    std::string bytes;

    std::size_t cost() const { return bytes.size() + sizeof(Item); }
  };

  explicit Writer(ConsoleStyle style) : style_(style) {}

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      if (queue.empty()) go_idle(lock);
      if (abandoned || (queue.empty() && closing)) break;
      if (queue.empty()) continue;
      const Item item = std::move(queue.front());
      queue.pop_front();
      queued_bytes -= item.cost();
      const FileSpan span =
          item.kind == Item::Kind::kBacklog ? take_backlog(item.source) : FileSpan();
      lock.unlock();
      render(item, span);
      lock.lock();
    }
    const std::string report = abandoned ? "" : std::exchange(last_words, {});
    lock.unlock();
    write_errors(report);
    lock.lock();
    done = true;
    changed.notify_all();
  }

  Time blocked_since() const {
    return std::min({out.blocked_since(), errors.blocked_since(), reading_since.load()});
  }

  /// With the mutex held.
  void push(Item item) {
    queued_bytes += item.cost();
    queue.push_back(std::move(item));
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Item> queue;
  std::size_t queued_bytes = 0;
  std::string live_line;
  std::string last_words;
  bool skipped_output = false;
  bool closing = false;
  bool abandoned = false;
  bool done = false;
  std::atomic<Time> reading_since = kNever;  ///< A log can block too.
  Outlet out{STDOUT_FILENO};
  Outlet errors{STDERR_FILENO};

 private:
  void go_idle(std::unique_lock<std::mutex>& lock) {
    const std::string wanted = live_line;
    lock.unlock();
    write_pending();
    errors.write(live_.redraw(wanted));
    lock.lock();
    changed.wait(lock, [&] { return !queue.empty() || closing || live_line != wanted; });
  }

  /// One piece, after which the source goes to the back so that the others get their turn.
  FileSpan take_backlog(const Source& source) {
    FileSpan& first = source->backlog.front();
    FileSpan piece = first;
    if (!out.broken()) piece.end = std::min<std::int64_t>(first.end, first.begin + kWriteBytes);
    first.begin = piece.end;
    if (first.begin == first.end) drop_first_span(*source);
    if (!source->backlog.empty()) {
      push({Item::Kind::kBacklog, source});
    } else if (std::exchange(source->flush_after_backlog, false)) {
      push({Item::Kind::kFlush, source});
    }
    return piece;
  }

  void render(const Item& item, const FileSpan& span) {
    const bool plain = !item.source || item.source->stream == ConsoleSource::Stream::kOutput;
    std::string unsorted;
    std::string& lines = plain ? pending_ : unsorted;
    switch (item.kind) {
      case Item::Kind::kBytes: item.source->tagger.feed(item.bytes, lines); break;
      case Item::Kind::kFlush: item.source->tagger.flush(lines); break;
      case Item::Kind::kBacklog: {
        if (out.broken()) break;
        scratch_.resize(kWriteBytes);
        reading_since = monotonic_now();
        const ssize_t count =
            ::pread(span.file->get(), scratch_.data(), span.end - span.begin, span.begin);
        reading_since = kNever;
        if (count > 0) item.source->tagger.feed({scratch_.data(), std::size_t(count)}, lines);
        break;
      }
      case Item::Kind::kMessage: write_pending(); return write_errors(item.bytes);
    }
    ConsoleSource& source = *item.source;
    if (source.stream == ConsoleSource::Stream::kErrors) show_errors(unsorted);
    if (source.stream == ConsoleSource::Stream::kMarked) {
      sort_by_marks(unsorted);
    } else if (style_.rows) {
      const std::string row = printable(source.tagger.open_line());
      if (std::exchange(source.row, row) != row) show_row(source.row_key, row);
    }
    if (pending_.size() >= kWriteBytes) write_pending();
  }

  void show_errors(std::string_view lines) {
    if (style_.marked) {
      pending_ += with_prefix(kErrorsMark, lines);
    } else if (!lines.empty()) {
      write_pending();
      write_errors(lines);
    }
  }

  void show_row(const std::string& key, const std::string& text) {
    if (!style_.marked) return live_.set_row(key, text);
    pending_ += cat(kRowMark, key, " ", text, "\n");
  }

  void sort_by_marks(std::string_view lines) {
    while (!lines.empty()) {
      const std::string_view line = lines.substr(0, lines.find('\n') + 1);
      lines.remove_prefix(line.size());
      if (line.starts_with(kErrorsMark)) {
        show_errors(line.substr(kErrorsMark.size()));
      } else if (const std::size_t blank = line.find(' ');
                 line.starts_with(kRowMark) && blank != line.npos) {
        show_row(cat(line.substr(0, blank)),
                 printable(line.substr(blank + 1, line.size() - blank - 2)));
      } else {
        pending_ += line;
      }
    }
  }

  void write_errors(std::string_view lines) {
    errors.write(live_.erase());
    errors.write(style_.timestamps ? with_prefix(timestamp() + " ", lines) : lines);
  }

  void write_pending() {
    if (pending_.empty()) return;
    errors.write(live_.erase());
    if (style_.timestamps) pending_ = with_prefix(timestamp() + " ", pending_);
    if (!out.broken() && !out.write(pending_)) {
      errors.write("psrun: stdout takes no more output; the job goes on, and so do its logs\n");
    }
    pending_.clear();
  }

  const ConsoleStyle style_;
  std::string pending_;
  std::string scratch_;
  LiveArea live_;
};

Console::Console(ConsoleStyle style) : writer_(std::make_shared<Writer>(style)) {
  // Detached, because it may be stuck in a write when psrun has to end.
  std::thread([writer = writer_] { writer->run(); }).detach();
  log::redirect([this](std::string line) { say(std::move(line)); });
}

Console::~Console() { log::redirect(nullptr); }

void Console::show(const Source& source, std::string_view bytes, const FileSpan& saved) {
  Writer& writer = *writer_;
  if (writer.out.broken()) return;
  {
    const std::lock_guard lock(writer.mutex);
    std::list<FileSpan>& backlog = source->backlog;
    if (backlog.empty() && writer.queued_bytes < kMemoryBudget * (saved.file ? 1 : 16)) {
      writer.push({Writer::Item::Kind::kBytes, source, std::string(bytes)});
    } else if (!saved.file) {
      writer.skipped_output = true;
    } else if (backlog.empty()) {
      backlog.push_back(saved);
      writer.push({Writer::Item::Kind::kBacklog, source});
    } else if (backlog.back().file == saved.file && backlog.back().end == saved.begin) {
      backlog.back().end = saved.end;
    } else {
      if (backlog.back().file != saved.file) ++source->rotations_in_backlog;
      backlog.push_back(saved);
      while (source->rotations_in_backlog > kMaxBacklogRotations ||
             backlog.size() > kMaxBacklogSpans) {
        drop_first_span(*source);
        writer.skipped_output = true;
      }
    }
  }
  writer.changed.notify_all();
}

void Console::pass(const Source& source, std::string_view bytes) {
  const std::lock_guard lock(writer_->mutex);
  writer_->push({Writer::Item::Kind::kBytes, source, std::string(bytes)});
  writer_->changed.notify_all();
}

bool Console::congested() const {
  const std::lock_guard lock(writer_->mutex);
  return writer_->queued_bytes >= 4 * kMemoryBudget;
}

void Console::flush(const Source& source) {
  const std::lock_guard lock(writer_->mutex);
  source->flush_after_backlog = !source->backlog.empty();
  if (source->backlog.empty()) writer_->push({Writer::Item::Kind::kFlush, source});
  writer_->changed.notify_all();
}

void Console::say(std::string text) {
  const std::lock_guard lock(writer_->mutex);
  if (writer_->queued_bytes > 32 * kMemoryBudget) return;
  writer_->push({Writer::Item::Kind::kMessage, nullptr, std::move(text)});
  writer_->changed.notify_all();
}

void Console::set_live_line(std::string text) {
  const std::lock_guard lock(writer_->mutex);
  writer_->live_line = std::move(text);
  writer_->changed.notify_all();
}

bool Console::moving() const {
  return monotonic_now() < after(writer_->blocked_since(), kReaderPatience);
}

void Console::finish(std::string report, const std::function<Patience()>& ask) {
  Writer& writer = *writer_;
  std::unique_lock lock(writer.mutex);
  writer.live_line.clear();
  writer.last_words = std::move(report);
  if (writer.skipped_output) {
    writer.last_words.insert(0,
                             "psrun: warning: the console was too slow, and skipped output "
                             "that the logs could not keep\n");
  }
  writer.closing = true;
  writer.changed.notify_all();
  for (Time renewed_at{}; !writer.changed.wait_for(lock, 50ms, [&] { return writer.done; });) {
    // The caller may have more to show meanwhile.
    lock.unlock();
    const Patience patience = ask();
    lock.lock();
    if (patience == Patience::kRenewed) renewed_at = monotonic_now();
    if (patience != Patience::kOver && (moving() || monotonic_now() < renewed_at + kReaderPatience))
      continue;
    writer.abandoned = true;
    break;
  }
  const bool errors_stuck = writer.errors.blocked_since() != kNever ||
                            (writer.out.blocked_since() != kNever && outlets_are_one());
  if (writer.done || errors_stuck) return;

  // Only stdout is stuck, so the report can still be seen.
  std::string rest;
  for (const Writer::Item& item : writer.queue) {
    if (item.kind == Writer::Item::Kind::kMessage) rest += item.bytes;
  }
  rest += "psrun: warning: gave up on the console's reader; the logs have all the output\n";
  rest += std::exchange(writer.last_words, {});
  try_for(kLastWordsPatience, [rest] { Outlet(STDERR_FILENO).write(rest); });
}

}  // namespace psrun

#include "logging/console.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "logging/messages.hpp"
#include "logging/outlet.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMemoryBudget = 256 << 10;
constexpr std::size_t kWriteBytes = 128 << 10;

/// Each span holds a rotated log open, and so keeps its disk space.
constexpr std::size_t kMaxBacklogSpans = 4;

constexpr Duration kReaderPatience = 5s;
constexpr Duration kLastWordsPatience = 500ms;
constexpr std::string_view kEraseLine = "\r\x1b[K";

bool outlets_are_one() {
  struct stat out {};
  struct stat errors {};
  return ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &errors) == 0 &&
         out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

/// A line that wrapped could not be erased. The text is ASCII.
std::string_view fit_to_terminal(std::string_view line) {
  winsize size{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return line.substr(0, (known ? size.ws_col : 80) - 1);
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
    erase_live_line();
    errors.write(report);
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
    if (wanted != drawn_) errors.write(cat(kEraseLine, fit_to_terminal(wanted)));
    drawn_ = wanted;
    lock.lock();
    changed.wait(lock, [&] { return !queue.empty() || closing || live_line != drawn_; });
  }

  /// One piece, after which the source goes to the back so that the others get their turn.
  FileSpan take_backlog(const Source& source) {
    FileSpan& first = source->backlog.front();
    FileSpan piece = first;
    if (!out.broken()) piece.end = std::min<std::int64_t>(first.end, first.begin + kWriteBytes);
    first.begin = piece.end;
    if (first.begin == first.end) source->backlog.erase(source->backlog.begin());
    if (!source->backlog.empty()) {
      push({Item::Kind::kBacklog, source});
    } else if (std::exchange(source->flush_after_backlog, false)) {
      push({Item::Kind::kFlush, source});
    }
    return piece;
  }

  void render(const Item& item, const FileSpan& span) {
    switch (item.kind) {
      case Item::Kind::kBytes: item.source->tagger.feed(item.bytes, pending_); break;
      case Item::Kind::kFlush: item.source->tagger.flush(pending_); break;
      case Item::Kind::kBacklog: {
        if (out.broken()) break;
        scratch_.resize(kWriteBytes);
        reading_since = monotonic_now();
        const ssize_t count =
            ::pread(span.file->get(), scratch_.data(), span.end - span.begin, span.begin);
        reading_since = kNever;
        if (count > 0) item.source->tagger.feed({scratch_.data(), std::size_t(count)}, pending_);
        break;
      }
      case Item::Kind::kMessage:
        write_pending();
        erase_live_line();
        errors.write(item.bytes);
        break;
    }
    if (pending_.size() >= kWriteBytes) write_pending();
  }

  void write_pending() {
    if (pending_.empty()) return;
    erase_live_line();
    if (!out.broken() && !out.write(pending_)) {
      errors.write("psrun: stdout takes no more output; the job goes on, and so do its logs\n");
    }
    pending_.clear();
  }

  void erase_live_line() {
    if (!std::exchange(drawn_, {}).empty()) errors.write(kEraseLine);
  }

  std::string pending_;
  std::string scratch_;
  std::string drawn_;
};

Console::Console() : writer_(std::make_shared<Writer>()) {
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
    std::vector<FileSpan>& backlog = source->backlog;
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
      backlog.push_back(saved);
      if (backlog.size() > kMaxBacklogSpans) {
        backlog.erase(backlog.begin());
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

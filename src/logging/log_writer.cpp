#include "logging/log_writer.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>
#include <utility>

#include "logging/messages.hpp"

namespace psrun {
namespace {

constexpr std::size_t kCongestedBytes = 1 << 20;
constexpr std::size_t kMaxQueuedBytes = 64 << 20;
constexpr Duration kStuckAfter = 1s;
constexpr Duration kPatience = 5s;

}  // namespace

/// The thread is detached, because it may be stuck when psrun has to end.
struct LogWriter::Shared {
  void work() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !queue.empty() || closed; });
      if (closed) return;
      busy_since = monotonic_now();
      const Task& next = queue.front();
      lock.unlock();
      next.write();
      lock.lock();
      if (closed) return;
      if (shown == 0) next.show(true);
      shown -= shown > 0 ? 1 : 0;
      queued_bytes -= next.bytes;
      Task done = std::move(queue.front());
      queue.pop_front();
      // Letting go of it may close a file, which can block as well.
      lock.unlock();
      done = {};
      busy_since = kNever;
      lock.lock();
    }
  }

  bool busy_for(Duration wait) const { return monotonic_now() >= after(busy_since, wait); }

  /// With the mutex held.
  void show_ahead_of_disk() {
    for (; shown < queue.size(); ++shown) queue[shown].show(false);
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Task> queue;
  std::size_t shown = 0;  ///< Of the first in the queue.
  std::atomic<std::size_t> queued_bytes = 0;
  std::atomic<Time> busy_since = kNever;
  bool warned = false;
  bool closed = false;
};

LogWriter::LogWriter() : shared_(std::make_shared<Shared>()) {
  std::thread([shared = shared_] { shared->work(); }).detach();
}

LogWriter::~LogWriter() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_one();
}

bool LogWriter::stuck() const { return shared_->busy_for(kStuckAfter); }
bool LogWriter::congested() const { return shared_->queued_bytes >= kCongestedBytes && !stuck(); }

void LogWriter::post(Task task) {
  post_for_later(std::move(task));
  shared_->changed.notify_one();
}

void LogWriter::post_for_later(Task task) {
  Shared& shared = *shared_;
  const std::lock_guard lock(shared.mutex);
  const bool ahead = shared.shown > 0 || stuck();
  if (ahead) shared.show_ahead_of_disk();
  if (ahead && task.bytes > 0 && shared.queued_bytes > kMaxQueuedBytes) {
    if (!std::exchange(shared.warned, true))
      log::warning("the log folder does not answer; the job goes on, but its logs will have gaps");
    return task.show(false);
  }
  shared.queued_bytes += task.bytes;
  shared.queue.push_back(std::move(task));
  if (stuck()) shared.show_ahead_of_disk();
}

bool LogWriter::run(std::function<void()> work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> done = task->get_future();
  post({[task] { (*task)(); }});
  while (done.wait_for(50ms) != std::future_status::ready) {
    if (!shared_->busy_for(kPatience)) continue;
    const std::lock_guard lock(shared_->mutex);
    shared_->show_ahead_of_disk();
    return false;
  }
  done.get();
  return true;
}

}  // namespace psrun

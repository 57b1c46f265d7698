#include "runtime/processes/close_log.hpp"

#include <sys/inotify.h>
#include <unistd.h>
#include <array>

namespace psrun {

void CloseLog::watch(pid_t pid, const std::string& descriptor, std::uint64_t socket) {
  if (!queue_) queue_ = Fd(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  const std::string path = cat("/proc/", pid, "/fd/", descriptor);
  const int watch = ::inotify_add_watch(queue_.get(), path.c_str(), IN_CLOSE | IN_ONESHOT);
  if (watch >= 0) sockets_[watch] = socket;
}

std::vector<std::uint64_t> CloseLog::take() {
  // A socket has no name, so all events have one size.
  struct Notification {
    int watch;
    std::uint32_t mask, cookie, name_size;
  };
  std::vector<std::uint64_t> closed;
  std::array<Notification, 256> events;
  for (ssize_t bytes = 0;
       queue_ && (bytes = ::read(queue_.get(), events.data(), sizeof events)) > 0;) {
    for (std::size_t i = 0; i < bytes / sizeof(Notification); ++i) {
      if (const auto entry = sockets_.extract(events[i].watch)) closed.push_back(entry.mapped());
    }
  }
  return closed;
}

}  // namespace psrun

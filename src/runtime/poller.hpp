#pragma once

#include <functional>
#include <unordered_map>

#include "base/files.hpp"

namespace psrun {

/// Calls a handler for each descriptor that is readable.
class Poller {
 public:
  Poller();

  /// Readable when any of the watched descriptors is.
  int fd() const { return epoll_.get(); }

  void watch(int fd, std::function<void()> on_readable);

  /// Until forget().
  void watch_for_room(int fd, std::function<void()> on_writable);
  void forget(int fd);

  void pause(int fd, bool paused);

  /// Stops watching the descriptor, and closes it.
  void close(Fd& fd);

  /// Never waits.
  void dispatch();

 private:
  Fd epoll_;
  std::unordered_map<int, std::function<void()>> handlers_;
};

}  // namespace psrun

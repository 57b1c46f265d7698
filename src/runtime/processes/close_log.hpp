#pragma once

#include <sys/types.h>
#include <map>

#include "base/files.hpp"

namespace psrun {

/// The exact order in which this node's processes close their sockets. The kernel queues that for
/// inotify before it tells the peer, so the order holds however late psrun looks.
class CloseLog {
 public:
  /// Does nothing if the user's limits on inotify are used up.
  void watch(pid_t pid, const std::string& descriptor, std::uint64_t socket);

  /// Those that were closed since the last call, in order.
  std::vector<std::uint64_t> take();

 private:
  Fd queue_;
  std::map<int, std::uint64_t> sockets_;  ///< By watch.
};

}  // namespace psrun

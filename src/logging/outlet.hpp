#pragma once

#include <atomic>
#include <string_view>

#include "base/time.hpp"

namespace psrun {

/// stdout or stderr. One thread writes, and may block; another can see for how long.
class Outlet {
 public:
  explicit Outlet(int fd);

  /// Once the reader has gone or the disk is full, it writes nothing and returns false.
  bool write(std::string_view bytes);

  bool broken() const { return broken_; }

  /// When the reader last took anything of the write in progress. kNever if there is none.
  Time blocked_since() const { return blocked_since_; }

 private:
  std::size_t room() const;

  int fd_;
  bool is_file_ = false;
  int pipe_capacity_ = 0;
  std::atomic<bool> broken_ = false;
  std::atomic<Time> blocked_since_ = kNever;
};

}  // namespace psrun

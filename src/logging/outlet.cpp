#include "logging/outlet.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace psrun {
namespace {

constexpr int kBusyPipeBytes = 256 << 10;

}  // namespace

Outlet::Outlet(int fd) : fd_(fd) {
  struct stat info {};
  if (::fstat(fd, &info) != 0) return;
  is_file_ = S_ISREG(info.st_mode) || (S_ISCHR(info.st_mode) && ::isatty(fd) == 0);
  if (S_ISFIFO(info.st_mode)) pipe_capacity_ = ::fcntl(fd, F_GETPIPE_SZ);
}

/// A write returns only when all of it is taken. Keeping to what fits tells slow from stalled.
std::size_t Outlet::room() const {
  if (is_file_) return SSIZE_MAX;
  int queued = 0;
  if (pipe_capacity_ <= 0 || ::ioctl(fd_, FIONREAD, &queued) != 0) return PIPE_BUF;
  return std::max(pipe_capacity_ - queued, PIPE_BUF);
}

bool Outlet::write(std::string_view bytes) {
  // In a flood, a larger pipe lets the reader and this thread take longer turns.
  if (pipe_capacity_ > 0 && pipe_capacity_ < kBusyPipeBytes && std::ssize(bytes) > pipe_capacity_)
    pipe_capacity_ = std::max(pipe_capacity_, ::fcntl(fd_, F_SETPIPE_SZ, kBusyPipeBytes));
  while (!bytes.empty() && !broken_) {
    blocked_since_ = monotonic_now();
    std::string_view piece = bytes.substr(0, room());
    // Others may write to the same terminal or pipe, so pieces end with lines where they can.
    if (const std::size_t end = piece.rfind('\n');
        piece.size() < bytes.size() && end != piece.npos) {
      piece = piece.substr(0, end + 1);
    }
    const ssize_t written = ::write(fd_, piece.data(), piece.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{fd_, POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      broken_ = true;
    }
  }
  blocked_since_ = kNever;
  return !broken_;
}

}  // namespace psrun

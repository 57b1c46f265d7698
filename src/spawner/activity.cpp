#include "spawner/activity.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <array>
#include <cinttypes>
#include <cstdio>

#include "base/files.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

constexpr std::string_view kPeers = "waiting_for_peers";
constexpr std::string_view kInput = "waiting_for_input";
constexpr std::string_view kSleeping = "sleeping";
constexpr std::string_view kDisk = "on_disk";

/// A data loader's workers deliver through pipes.
std::string_view waiting_on(pid_t pid, std::uint64_t descriptor) {
  const std::string file = open_file(pid, cat(descriptor));
  if (file.starts_with("pipe:")) return kInput;
  return file.starts_with('/') ? kDisk : kPeers;
}

std::string_view polling(pid_t pid, std::uint64_t list, std::uint64_t count) {
  if (count == 0) return kSleeping;
  const Fd memory(::open(cat("/proc/", pid, "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  pollfd first{};
  const bool is_read = ::pread(memory.get(), &first, sizeof first, static_cast<off_t>(list)) > 0;
  return is_read ? waiting_on(pid, first.fd) : kPeers;
}

}  // namespace

std::optional<std::string_view> activity_of(pid_t pid) {
  const std::string line = read_file(cat("/proc/", pid, "/syscall")).value_or("");
  if (line.starts_with("running")) return "computing";
  long call = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
  if (std::sscanf(line.c_str(), "%ld %" SCNx64 " %" SCNx64, &call, &first, &second) != 3)
    return std::nullopt;
  switch (call) {
    case -1:  // A page fault.
    case SYS_openat:
    case SYS_pread64:
    case SYS_fsync: return kDisk;
    case SYS_nanosleep:
    case SYS_clock_nanosleep: return kSleeping;
    case SYS_read:
    case SYS_write: return waiting_on(pid, first);
#ifdef SYS_poll  // Newer architectures lack these three.
    case SYS_poll: return polling(pid, first, second);
    case SYS_select: return first == 0 ? kSleeping : kPeers;
    case SYS_epoll_wait: return kPeers;
#endif
    case SYS_ppoll: return polling(pid, first, second);
    case SYS_pselect6: return first == 0 ? kSleeping : kPeers;
    case SYS_futex:  // Libraries wait so for the thread that has their sockets.
    case SYS_epoll_pwait:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg: return kPeers;
    default: return "other";
  }
}

}  // namespace psrun

#include "spawner/reaper.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "spawner/procfs.hpp"

namespace psrun {
namespace {

/// Without any child dying. A process stuck in the kernel outlives SIGKILL.
constexpr Duration kSweepPatience = 2s;

Duration to_duration(const timeval& time) {
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_usec);
}

bool has_child(idtype_t type, pid_t pid) {
  siginfo_t info{};
  return ::waitid(type, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void kill_with_group(pid_t pid) {
  // A group in psrun's own session may be the user's shell pipeline.
  const pid_t group = ::getpgid(pid);
  if (group > 1 && ::getsid(pid) != ::getsid(0)) ::kill(-group, SIGKILL);
  ::kill(pid, SIGKILL);
}

void await_sigchld() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGCHLD);
  const timespec limit{0, 20'000'000};
  ::sigtimedwait(&set, nullptr, &limit);
}

}  // namespace

std::optional<ChildNews> reap_child() {
  int status = 0;
  rusage usage{};
  const pid_t pid = ::wait4(-1, &status, WNOHANG | WUNTRACED, &usage);
  if (pid <= 0) return std::nullopt;
  if (WIFSTOPPED(status)) return ChildNews{.pid = pid, .stop_signal = WSTOPSIG(status)};
  return ChildNews{.pid = pid,
                   .exit = ExitStatus::from_wait(status),
                   .cpu = to_duration(usage.ru_utime) + to_duration(usage.ru_stime),
                   .max_rss_bytes = usage.ru_maxrss * 1024};
}

std::vector<pid_t> own_children() {
  if (!has_child(P_ALL, 0)) return {};
  std::vector<pid_t> children = children_of(::getpid());
  // /proc may belong to another PID namespace, where the same numbers mean other processes.
  std::erase_if(children, [](pid_t pid) { return !has_child(P_PID, pid); });
  return children;
}

std::vector<pid_t> sweep_descendants(const std::vector<pid_t>& spared) {
  for (Time give_up_at = monotonic_now() + kSweepPatience;;) {
    std::vector<pid_t> children = own_children();
    std::erase_if(children, [&](pid_t pid) { return std::ranges::count(spared, pid) > 0; });
    if (children.empty() || monotonic_now() >= give_up_at) return children;
    for (const pid_t pid : children) kill_with_group(pid);
    const auto reaped = [](pid_t pid) { return ::waitpid(pid, nullptr, WNOHANG) == pid; };
    if (std::erase_if(children, reaped) > 0) {
      give_up_at = monotonic_now() + kSweepPatience;
    } else {
      await_sigchld();
    }
  }
}

}  // namespace psrun

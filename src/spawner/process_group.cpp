#include "spawner/process_group.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/files.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

void add_main(pid_t pid, MainProcesses& found) {
  if (!is_shell(pid)) return found.programs.push_back(pid);
  found.shells.push_back(pid);
  std::vector<pid_t> foreground, background;
  for (const pid_t child : children_of(pid)) {
    const auto info = process_info(child);
    if (!info || is_filter(child)) continue;
    // A script's background jobs are those that it has told to ignore SIGQUIT.
    (info->name == "sleep"            ? found.sleepers
     : ignores_signal(child, SIGQUIT) ? background
                                      : foreground)
        .push_back(child);
  }
  for (const pid_t child : foreground.empty() ? background : foreground) add_main(child, found);
}

}  // namespace

MainProcesses main_processes_of(pid_t leader) {
  MainProcesses found;
  add_main(leader, found);
  return found;
}

std::vector<pid_t> members_of(pid_t group) {
  std::vector<pid_t> members;
  for (const pid_t child : children_of(::getpid())) {
    if (::getsid(child) != group) continue;
    for (const pid_t pid : process_tree(child)) {
      if (::getpgid(pid) == group) members.push_back(pid);
    }
  }
  return members;
}

bool is_filter(pid_t pid) {
  constexpr std::int64_t kSmall = 16 << 20;
  // Under --stdin, the role's own input may be a pipe.
  const std::string input = open_file(pid, "0");
  return input.starts_with("pipe:") && input != open_file(::getsid(pid), "0") &&
         process_info(pid).value_or(ProcessInfo()).rss_bytes < kSmall;
}

bool may_be_filter(pid_t pid) {
  const auto is_new_pipe = [pid](const std::string& descriptor) {
    return descriptor != "0" && reads_pipe(pid, descriptor);
  };
  // In this order, since the pipe moves from the one place to the other.
  return (is_shell(pid) && children_of(pid).empty() &&
          std::ranges::any_of(list_folder(cat("/proc/", pid, "/fd")), is_new_pipe)) ||
         is_filter(pid);
}

}  // namespace psrun

#include "spawner/process_group.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/files.hpp"
#include "spawner/procfs.hpp"
#include "spawner/wrappers.hpp"

namespace psrun {
namespace {

/// The child through which the process runs the end of its own command line, or 0. One that runs
/// several, or runs them in another group, is a launcher and has its own way to stop them.
pid_t wrapped_child(pid_t pid) {
  const std::vector<pid_t> children = children_of(pid);
  if (children.empty()) return 0;
  const Strings own = command_line(pid);
  const auto is_wrapped = [&](pid_t other) {
    return ::getpgid(other) == ::getpgid(pid) && is_wrapped_in(command_line(other), own);
  };
  std::vector<pid_t> found;
  for (const pid_t child : children) {
    if (is_wrapped(child) ||
        (is_shell(child) && std::ranges::any_of(children_of(child), is_wrapped)))
      found.push_back(child);
  }
  return found.size() == 1 ? found.front() : 0;
}

/// With a trap on EXIT, bash catches every fatal signal, only to die of it. Then its script tells.
bool handles(pid_t pid, int signal) {
  if (!catches_signal(pid, signal)) return false;
  if (!is_shell(pid) || !catches_signal(pid, SIGVTALRM)) return true;
  const std::string script = cat("/proc/", pid, "/fd/255");
  const std::string text = is_regular_file(script) ? read_file(script).value_or("") : "";
  return contains(text + join(command_line(pid), " "), signal == SIGUSR1 ? "USR1" : "USR2");
}

void add_main(pid_t pid, MainProcesses& found) {
  if (!is_shell(pid)) {
    const pid_t child = wrapped_child(pid);
    if (child == 0) return found.programs.push_back(pid);
    found.wrappers.push_back(pid);
    return add_main(child, found);
  }
  found.shells.push_back(pid);
  std::vector<pid_t> foreground, background;
  for (const pid_t child : children_of(pid)) {
    const auto info = process_info(child);
    // A wrapper may have given the whole script a pipe for its input.
    if (!info || (is_filter(child) && open_file(child, "0") != open_file(pid, "0"))) continue;
    // A script's background jobs are those that it has told to ignore SIGQUIT.
    (info->name == "sleep"            ? found.sleepers
     : ignores_signal(child, SIGQUIT) ? background
                                      : foreground)
        .push_back(child);
  }
  for (const pid_t child : foreground.empty() ? background : foreground) add_main(child, found);
}

}  // namespace

std::vector<pid_t> MainProcesses::takers_of(int signal) const {
  std::vector<pid_t> takers;
  for (const auto* some : {&shells, &wrappers, &programs}) {
    std::ranges::copy_if(*some, std::back_inserter(takers),
                         [signal](pid_t pid) { return handles(pid, signal); });
  }
  return takers.empty() ? workers() : takers;
}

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

#pragma once

// Telling apart the processes of one role: the program, the wrappers around it, and its helpers.

#include <sys/types.h>

#include <vector>

namespace psrun {

struct MainProcesses {
  std::vector<pid_t> shells;
  std::vector<pid_t> wrappers;  ///< Those that are no shells.
  std::vector<pid_t> programs;  ///< What all those wait for, or else the leader itself.
  std::vector<pid_t> sleepers;  ///< A shell acts on a signal only once its `sleep` is over.

  /// The programs or, in a script that runs none just now, the innermost shell.
  std::vector<pid_t> workers() const {
    return programs.empty() && !shells.empty() ? std::vector{shells.back()} : programs;
  }
  /// Those that handle the signal, or else the workers.
  std::vector<pid_t> takers_of(int signal) const;
};
MainProcesses main_processes_of(pid_t leader);

/// Those of the group that descend from this process, adopted ones included.
std::vector<pid_t> members_of(pid_t group);

/// A small program that reads a pipe, such as `tee`. It ends by itself once its input does.
bool is_filter(pid_t pid);

/// Or a shell that is about to be one: on a busy machine, its pipe may not be its stdin yet.
bool may_be_filter(pid_t pid);

}  // namespace psrun

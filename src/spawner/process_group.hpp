#pragma once

// Telling apart the processes of one role: the program, the shells around it, and its helpers.

#include <sys/types.h>

#include <vector>

namespace psrun {

struct MainProcesses {
  std::vector<pid_t> shells;
  std::vector<pid_t> programs;  ///< What those shells wait for, or else the leader itself.
  std::vector<pid_t> sleepers;  ///< A shell acts on a signal only once its `sleep` is over.
};
MainProcesses main_processes_of(pid_t leader);

/// Those of the group that descend from this process, adopted ones included.
std::vector<pid_t> members_of(pid_t group);

/// A small program that reads a pipe, such as `tee`. It ends by itself once its input does.
bool is_filter(pid_t pid);

/// Or a shell that is about to be one: on a busy machine, its pipe may not be its stdin yet.
bool may_be_filter(pid_t pid);

}  // namespace psrun

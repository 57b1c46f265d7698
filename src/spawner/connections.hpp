#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/files.hpp"

namespace psrun {

/// A copy of another process's descriptor. Needs Linux 5.6 and the right to trace a child, which
/// some containers withhold; without those it is empty.
Fd borrow_descriptor(pid_t pid, int descriptor);

/// Ends the processes' TCP connections to an address, which wakes whoever waits on one.
void shut_down_connections(const std::vector<pid_t>& pids, const std::string& address);

}  // namespace psrun

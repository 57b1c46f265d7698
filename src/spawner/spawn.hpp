#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

#include "base/files.hpp"

namespace psrun {

struct SpawnRequest {
  const Strings& command;  ///< The first word is the program's path.
  std::vector<const char*> environment;
  int input = -1;
  int output = -1;
  int errors = -1;
  int descriptor_3 = -1;   ///< Optional.
  std::vector<int> cores;  ///< Empty: all that psrun has.
};

/// Starts a process in a session of its own, with default signals and no other descriptor. It is
/// killed when the calling thread ends. The caller reaps it. Throws Error.
pid_t spawn(SpawnRequest request);

/// Connected, and closed on exec. Throws Error.
std::pair<Fd, Fd> socket_pair();

/// Call once, first: makes sure that descriptors 0 to 2 are open and that no other is passed on.
void seal_descriptors();

/// Raises the limit on open files; spawned processes get the old one. Returns the new limit.
std::size_t raise_descriptor_limit();

/// Grows the table of descriptors ahead of need. Call it before any thread starts: after that, the
/// kernel sleeps for some milliseconds each time that the table doubles.
void reserve_descriptors(std::size_t count);

}  // namespace psrun

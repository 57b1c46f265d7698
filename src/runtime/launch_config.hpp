#pragma once

#include <optional>

#include "planner/role_environment.hpp"
#include "platforms/platform.hpp"
#include "spawner/program.hpp"

namespace psrun {

struct ConsoleOptions {
  std::optional<Strings> shown;  ///< Names of processes and roles. Absent: all.
  bool colour = false;
  bool colour_reports = false;
  bool live_line = false;
  bool rows = false;  ///< Progress bars are redrawn in place.
};

/// All that one node needs to take part in a job.
struct LaunchConfig {
  JobSpec spec;
  Machine machine;
  Platform platform;
  ConsoleOptions console;
  ProgramSearch search;
  std::string secret;
  bool in_fanout = false;         ///< Another psrun started this one, and shows its console.
  bool address_is_guess = false;  ///< See Location.

  /// What is wrong here, such as a missing program. The node still joins, to tell the others.
  std::optional<Error> trouble;
};

}  // namespace psrun

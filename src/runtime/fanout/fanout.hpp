#pragma once

#include "logging/console.hpp"
#include "platforms/platform.hpp"

namespace psrun {

/// Starts the nodes, merges their consoles, and exits with the job's status. Once the job is
/// ending, a node that stays silent for `patience` is given up on.
[[noreturn]] void run_fanout(const Fanout& fanout, const Environment& environment,
                             Duration patience, const std::string& log_dir, ConsoleStyle style);

}  // namespace psrun

#pragma once

#include "runtime/launch_config.hpp"

namespace psrun {

/// Runs this node's part of the job under a guardian, and exits with the job's status.
[[noreturn]] void run_node(LaunchConfig& launch);

}  // namespace psrun

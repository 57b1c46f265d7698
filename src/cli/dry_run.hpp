#pragma once

#include "runtime/launch_config.hpp"

namespace psrun {

/// The plan that --dry_run prints, as if every port were free.
std::string format_dry_run(const LaunchConfig& launch);

}  // namespace psrun

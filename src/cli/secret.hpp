#pragma once

#include "planner/settings.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Takes the job's secret from --secret_file or PSRUN_SECRET. An elastic job always has an open
/// seat, so without either it uses a file in the user's home, and makes that if it is missing.
/// Throws a usage error.
void read_secret(const Settings& settings, LaunchConfig& launch);

}  // namespace psrun

#pragma once

#include "cli/job_file.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Fills in `launch`, whose machine and platform are already known. Throws a usage error.
/// A program that cannot be run becomes its `trouble`.
void read_launch(const Settings& settings, const JobFile& file, const Strings& program,
                 LaunchConfig& launch);

/// From --secret_file or PSRUN_SECRET. Empty if there is neither.
std::string read_secret(const Settings& settings, const Environment& environment);

}  // namespace psrun

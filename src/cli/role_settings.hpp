#pragma once

#include "cli/job_file.hpp"
#include "planner/placement.hpp"
#include "platforms/platform.hpp"

namespace psrun {

/// Fills in the roles and the cluster that they run on. Commands are left as they were typed.
void read_roles(const Settings& settings, const JobFile& file, const Platform& platform,
                const Machine& machine, JobSpec& spec);

}  // namespace psrun

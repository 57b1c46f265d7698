// Slurm: psrun is the one task on each node of a job step.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::slurm {

/// The srun that makes a step of this command. Empty if it is in one, or must do without.
Strings step_command(const PlatformQuery& query);

}  // namespace psrun::slurm

// Slurm: psrun is the one task on each node of a job step.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::slurm {

/// In a step or a batch script, but not in an interactive shell or beside the user's own hosts.
bool present(const PlatformQuery& query);
Platform describe(const PlatformQuery& query);

/// The srun that makes a step of this command. Empty if it is in one, or must do without.
Strings step_command(const PlatformQuery& query);

/// Replaces this process with step_command, if there is one. Throws Error.
void enter_step(const PlatformQuery& query);

}  // namespace psrun::slurm

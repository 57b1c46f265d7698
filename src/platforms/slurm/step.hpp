// The step that psrun makes of itself in a batch script: one task a node, with all that the job has
// there.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/slurm/allocation.hpp"

namespace psrun::slurm {

/// srun and its options, for the nodes of `components`. Throws a usage error.
Strings srun_for(const std::vector<Component>& components, const PlatformQuery& query);

/// What srun is run with: the batch script's variables, less those that would narrow the step.
Environment step_environment(const Environment& batch);

/// In such a step, the variables that it withheld or overwrote. Empty in any other step.
Environment batch_variables(const Environment& step);

}  // namespace psrun::slurm

#pragma once

// Paddle's collective mode. Any job without servers gets its variables. `--run_mode collective`
// also brings what would harm programs that are not Paddle's, such as seeing each other's GPUs.

#include "planner/frameworks/framework.hpp"

namespace psrun::paddle_collective {

void read_run_mode(Settings& settings, const Machine& machine, JobSpec& spec);
bool was_asked_for(const JobSpec& spec);

// See Framework.
void shape(JobSpec& spec);
void check(const JobSpec& spec);
Strings warnings(const Review& job);
void add_variables(const AttemptContext& context, const PlannedProcess& trainer,
                   Environment& variables);

}  // namespace psrun::paddle_collective

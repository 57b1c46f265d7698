#pragma once

#include "planner/role_environment.hpp"

namespace psrun {

/// In frameworks with one flat list of ranks, the servers take the first ranks and the trainers
/// the rest. These two roles lead the plan, so a process's rank is its id.
inline int world_size(const JobSpec& spec, const Plan& plan) {
  return static_cast<int>(plan.of_role(spec, kServerRole).size() +
                          plan.of_role(spec, kTrainerRole).size());
}

}  // namespace psrun

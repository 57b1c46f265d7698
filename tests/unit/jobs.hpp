#pragma once

#include "planner/plan.hpp"

namespace psrun {

inline JobSpec job_of(int servers, int trainers, int nodes = 1) {
  JobSpec spec{.roles = {make_role(kServerRole), make_role(kTrainerRole)}};
  spec.roles[0].count = {servers};
  spec.roles[1].count = {trainers};
  spec.cluster.node_count = nodes;
  for (int rank = 0; rank < nodes; ++rank) spec.cluster.hosts.push_back(cat("10.0.0.", rank + 1));
  return spec;
}

inline Plan plan_of(const JobSpec& spec) { return make_plan(spec, imagine_roster(spec, {})); }

}  // namespace psrun

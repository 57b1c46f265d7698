// MPICH and its relatives, which find their launcher through PMI-1.

#include "planner/frameworks/framework.hpp"
#include "planner/frameworks/world.hpp"

namespace psrun {
namespace {

void add_process_variables(const Stage& stage, const PlannedProcess& process,
                           Environment& variables) {
  const int size = world_size(stage.spec, stage.plan);
  if (process.id >= size) return;
  variables["PMI_FD"] = "3";
  variables["PMI_RANK"] = cat(process.id);
  variables["PMI_SIZE"] = cat(size);
}

}  // namespace

Framework mpi_framework() {
  return {
      .name = "mpi",
      .has_servers_by_default = false,
      .speaks_pmi = true,
      .cleared = {"PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_PORT", "PMI_ID", "PMI_JOBID", "PMIX_RANK",
                  "PMIX_NAMESPACE"},
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "an MPI job cannot take a new rank";
      },
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

// MPICH and its relatives, which find their launcher through PMI-1.

#include <algorithm>

#include "planner/frameworks/framework.hpp"
#include "planner/frameworks/world.hpp"

namespace psrun {
namespace {

/// Every rank ends by itself, and may have work left after MPI_Finalize.
void shape(JobSpec& spec) { spec.find_role(kServerRole)->awaited = true; }

/// Open MPI ignores PMI-1, and would run each process as rank 0 of 1. Asked for a component that
/// does not exist, it fails in MPI_Init instead; with no daemon, it prints why before it exits.
void add_shared_variables(const AttemptContext& context, Environment& variables) {
  if (world_size(context.spec, context.plan) == 1) return;
  variables["OMPI_MCA_pml"] = "psrun_needs_MPICH";
  variables["OMPI_MCA_ess_singleton_isolated"] = "1";
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  const int size = world_size(context.spec, context.plan);
  if (process.id >= size) return;
  variables["PMI_FD"] = "3";
  variables["PMI_RANK"] = cat(process.id);
  variables["PMI_SIZE"] = cat(size);
  // As MPICH's own launcher does. Programs choose their GPU by these.
  const std::vector<ProcessId>& local = context.plan.by_node[process.node];
  variables["MPI_LOCALRANKID"] = cat(std::ranges::lower_bound(local, process.id) - local.begin());
  variables["MPI_LOCALNRANKS"] = cat(std::ranges::lower_bound(local, size) - local.begin());
}

}  // namespace

Framework mpi_framework() {
  return {
      .name = "mpi",
      .refused_flags = {{{"n", "np"}, "use --worker_num for processes, or --nnodes for nodes"},
                        {{"ppn", "npernode"}, "use --workers_per_node"},
                        {{"hosts", "H", "f", "machinefile"},
                         "use --cluster_node_ips or --hostfile"},
                        {{"genv", "x"}, "use --env NAME=VALUE"},
                        {{"bind_to"}, "use --bind cores"},
                        {{"iface"}, "use --interface"}},
      .advice = {{"*** An error occurred in MPI_Init",
                  "this program uses Open MPI, which needs PMIx; psrun speaks PMI-1, so build it "
                  "with MPICH"}},
      .has_servers_by_default = false,
      .speaks_pmi = true,
      .cleared = {"PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_PORT", "PMI_ID", "PMI_JOBID", "PMIX_RANK",
                  "PMIX_NAMESPACE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
      .shape = shape,
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "an MPI job cannot take a new rank";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

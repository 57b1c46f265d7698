// MPICH and its relatives, which find their launcher through PMI-1.

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

/// Every rank ends by itself, and may have work left after MPI_Finalize.
void shape(JobSpec& spec) { spec.find_role(kServerRole)->awaited = true; }

/// Open MPI ignores PMI-1, and would run each process as rank 0 of 1. Asked for a component that
/// does not exist, it fails in MPI_Init instead; with no daemon, it prints why before it exits.
void add_shared_variables(const AttemptContext& context, Environment& variables) {
  if (context.plan.world_size == 1) return;
  variables["OMPI_MCA_pml"] = "psrun_needs_MPICH";
  variables["OMPI_MCA_ess_singleton_isolated"] = "1";
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  if (!process.world_rank) return;
  variables["PMI_FD"] = "3";
  variables["PMI_RANK"] = cat(*process.world_rank);
  variables["PMI_SIZE"] = cat(context.plan.world_size);
  // As MPICH's own launcher does. Programs choose their GPU by these.
  variables["MPI_LOCALRANKID"] = cat(process.local_world_rank);
  variables["MPI_LOCALNRANKS"] = cat(context.plan.local_world_sizes[process.node]);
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
      .needs_bootstrap = true,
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

// MPICH and its relatives find their launcher through PMI-1, and Open MPI through PMIx. A script
// may start either, so every rank is offered both.

#include <algorithm>
#include <set>
#include <sstream>

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr std::string_view kNoPmix =
    "Open MPI could not start. If its log names psrun_needs_libpmix, this psrun has no PMIx "
    "server: install libpmix-dev and build psrun again, or use MPICH";

/// Every rank ends by itself, and may have work left after MPI_Finalize.
void shape(JobSpec& spec) { spec.find_role(kServerRole)->awaited = !spec.builtin_servers; }

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  const int local_size = context.plan.local_world_sizes[context.rank];
  variables["OMPI_COMM_WORLD_SIZE"] = variables["OMPI_UNIVERSE_SIZE"] =
      cat(context.plan.world_size);
  variables["OMPI_COMM_WORLD_LOCAL_SIZE"] = cat(local_size);
  // Or a rank that waits would spin on the core that its peer needs.
  if (local_size > context.machine.usable_cores)
    set_default(context, variables, "OMPI_MCA_mpi_yield_when_idle", "1");
  const std::string rival = "OMPI_MCA_btl_tcp_if_exclude";
  if (context.plan.roster.size() > 1 && !context.machine.interface.empty() &&
      !context.machine.environment.contains(rival) && !context.spec.variables.contains(rival)) {
    set_default(context, variables, "OMPI_MCA_btl_tcp_if_include", context.machine.interface);
  }
}

SidecarSpec pmix_server(const AttemptContext& context, const std::string& folder) {
  const Plan& plan = context.plan;
  std::map<int, Strings> ranks;  // By node.
  for (const PlannedProcess& process : plan.processes) {
    if (process.world_rank) ranks[process.node].push_back(cat(*process.world_rank));
  }
  SidecarSpec server{.name = "psrun's PMIx server",
                     .command = {folder + "/psrun-pmix", context.attempt_name,
                                 cat(context.private_dir, "/pmix.", context.attempt), ""},
                     .tidies_up = true};
  std::set<std::string> hosts;
  for (const auto& [node, list] : ranks) {
    // PMIx tells nodes apart by their names alone.
    std::string host = plan.roster[node].name;
    if (!hosts.insert(host).second) host = cat("node", node, "-", host);
    if (node == context.rank) server.command[3] = host;
    server.command.insert(server.command.end(), {host, join(list, ",")});
  }
  // Without PMIx, Open MPI would run each process as rank 0 of 1. Asked for a component that does
  // not exist, it fails in MPI_Init instead; with no daemon, it prints why before it exits.
  if (plan.world_size > 1)
    server.otherwise = {{"OMPI_MCA_pml", "psrun_needs_libpmix"},
                        {"OMPI_MCA_ess_singleton_isolated", "1"}};
  return server;
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  if (!process.world_rank) return;
  variables["PMI_FD"] = "3";
  variables["PMI_RANK"] = cat(*process.world_rank);
  variables["PMI_SIZE"] = cat(context.plan.world_size);
  // As MPICH's own launcher does. Programs choose their GPU by these, so they must see all.
  if (const RoleSpec& role = context.role_of(process); role.gpus && !role.deals_gpus)
    show_devices(context, *role.gpus, variables);
  variables["MPI_LOCALRANKID"] = cat(process.local_world_rank);
  variables["MPI_LOCALNRANKS"] = cat(context.plan.local_world_sizes[process.node]);
  variables["OMPI_COMM_WORLD_RANK"] = cat(*process.world_rank);
  variables["OMPI_COMM_WORLD_LOCAL_RANK"] = variables["OMPI_COMM_WORLD_NODE_RANK"] =
      cat(process.local_world_rank);
}

/// MPICH 5 names its segments by the 32-bit FNV-1a hash of the world's name.
Strings shared_memory(const AttemptContext& context) {
  std::uint32_t hash = 2166136261;
  for (const unsigned char c : context.attempt_name) hash = (hash ^ c) * 16777619;
  std::ostringstream digits;
  digits << std::hex << hash;
  return {cat("mpich_shm_", digits.str(), "_"), cat("mpich_vci_", digits.str(), "_")};
}

bool uses_mpi(const Strings& command, const Review& review) {
  if (command.empty()) return false;
  const std::string program = review.head_of(command.front());
  if (program.starts_with("\177ELF") && contains(program, std::string_view("\0libmpi", 7)))
    return true;
  const auto script =
      std::ranges::find_if(command, [](auto& word) { return word.ends_with(".py"); });
  const std::string code = script == command.end() ? "" : "\n" + review.head_of(*script);
  return has(command, "mpi4py") || contains(code, "\nfrom mpi4py") ||
         contains(code, "\nimport mpi4py") || contains(code, "\nimport horovod");
}

/// A program that loads it later, as Python does, fails in MPI_Init with the same advice.
void refuse_open_mpi_without_pmix(const RoleSpec& trainers, const Review& review) {
  const bool lone_rank =
      review.spec.cluster.alone() && trainers.count.number == 1 && !trainers.count.varies();
  if (lone_rank || trainers.command.empty() ||
      !review.head_of(review.sidecars + "/psrun-pmix").empty() ||
      !contains(review.head_of(trainers.command.front()), std::string_view("\0libmpi.so.40", 13)))
    return;
  throw usage_error(cat(shell_quote(trainers.command.front()),
                        " uses Open MPI, and this psrun has no ",
                        "PMIx server; install libpmix-dev and build psrun again, or use MPICH"));
}

Strings warnings(const Review& review) {
  const RoleSpec& trainers = *review.spec.find_role(kTrainerRole);
  if (review.chosen) refuse_open_mpi_without_pmix(trainers, review);
  if (review.chosen || !uses_mpi(trainers.command, review)) return {};
  return {
      "this program uses MPI, and each process will be rank 0 of 1; add --framework mpi to make "
      "them one world"};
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
      .advice = {{"*** An error occurred in MPI_Init", kNoPmix}},
      .has_servers_by_default = false,
      .needs_bootstrap = true,
      .cleared = {"PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_PORT", "PMI_ID", "PMI_JOBID", "PMIX_RANK",
                  "PMIX_NAMESPACE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
      .shape = shape,
      .warnings = warnings,
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "an MPI job cannot take a new rank";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
      .sidecar = pmix_server,
      .shared_memory = shared_memory,
  };
}

}  // namespace psrun

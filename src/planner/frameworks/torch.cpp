// What torchrun gives its workers.

#include <algorithm>

#include "planner/frameworks/torchrun.hpp"

namespace psrun {
namespace {

/// Of the nodes before `rank`. One that has only psrun's own servers is no part of the world.
auto count_groups(const AttemptContext& context, std::size_t rank) {
  return std::ranges::count_if(std::span(context.plan.local_world_sizes).first(rank),
                               [&](int size) { return size > 0 || !context.spec.builtin_servers; });
}

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  variables["MASTER_ADDR"] = context.plan.meeting.host;
  variables["MASTER_PORT"] = cat(context.plan.meeting.port);
  variables["WORLD_SIZE"] = cat(context.plan.world_size);
  variables["GROUP_RANK"] = cat(count_groups(context, context.rank));
  variables["GROUP_WORLD_SIZE"] = cat(count_groups(context, context.plan.roster.size()));
  variables["TORCHELASTIC_RUN_ID"] = context.job_id;
  variables["TORCHELASTIC_RESTART_COUNT"] = cat(context.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = cat(context.spec.recovery.max_restarts);
  set_default(context, variables, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  name_interface(context, variables);
  // DeepSpeed's launcher sets these two, and LOCAL_SIZE.
  variables["CROSS_RANK"] = variables["GROUP_RANK"];
  variables["CROSS_SIZE"] = variables["GROUP_WORLD_SIZE"];
  // Without it, each of Accelerate's ranks would train alone.
  if (context.machine.gpus.empty() && !context.machine.has_other_accelerator)
    set_default(context, variables, "ACCELERATE_USE_CPU", "true");
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  if (!process.world_rank) return;
  const RoleSpec& role = context.role_of(process);
  const auto& options = context.spec.framework_settings;
  variables["RANK"] = cat(*process.world_rank);
  // Counted within the role, so that a trainer's LOCAL_RANK is its GPU whatever servers there are.
  variables["LOCAL_RANK"] = cat(process.local_index);
  variables["LOCAL_WORLD_SIZE"] = variables["LOCAL_SIZE"] = cat(context.local_count(process));
  variables["ROLE_NAME"] = role.trains ? value_or(options, "role", role.name) : role.name;
  variables["ROLE_RANK"] = cat(process.index);
  variables["ROLE_WORLD_SIZE"] = cat(context.of_role(role.name).size());
  if (role.gpus) show_devices(context, *role.gpus, variables);
  if (role.trains && options.contains("virtual_local_rank")) {
    variables["LOCAL_RANK"] = "0";
    const Strings gpus = role.gpus.value_or(context.machine.gpus);
    if (!gpus.empty()) show_devices(context, {gpus[process.local_index % gpus.size()]}, variables);
  }
}

/// Only a rank's own Python is sure to have a torch whose store it can talk to. It must also load
/// src/sidecars/site, without which a program that has a store of its own would hang.
SidecarSpec store(const AttemptContext& context, const std::string& folder) {
  std::string python;
  for (const RoleSpec& role : context.spec.roles) {
    if (!role.in_world || context.of_role(role.name).empty()) continue;
    if (!role.loads_python_site()) return {};
    if (python.empty()) python = role.command.front();
  }
  if (context.plan.local_world_sizes[context.rank] == 0) return {};
  const bool hosts = context.plan.roster[context.rank].meeting_port != 0;
  const bool may_host = hosts || context.spec.cluster.elastic();
  const bool is_warm = may_host && has(context.spec.preload, "torch");
  return {.name = "the job's store",
          .command = {python, folder + "/torch_store.py"},
          .variables = {{"PSRUN_HOSTS_STORE", hosts ? "1" : "0"}},
          .python_path = folder + "/site",
          .preload = is_warm ? Strings{"torch.distributed"} : Strings()};
}

constexpr std::string_view kStartsOwnRanks =
    "this program starts ranks of its own: drop torchrun or mp.spawn and let `psrun --framework "
    "torch` start them, or run it once a node with --server_num 0 --workers_per_node 1";

}  // namespace

Framework torch_framework() {
  return {
      .name = "torch",
      .flags = torchrun::flags(),
      .refused_flags = torchrun::refused_flags(),
      .advice = {{"errors.ChildFailedError", kStartsOwnRanks},
                 {"torch/multiprocessing/spawn.py", kStartsOwnRanks}},
      .has_servers_by_default = false,
      .needs_meeting_port = true,
      .cleared = {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE", "RANK", "LOCAL_RANK"},
      .chosen_by = torchrun::choosing_variable,
      .read_variables = torchrun::read_variables,
      .read_flags = torchrun::read_flags,
      .shape = let_nodes_differ,
      .warnings = torchrun::warnings,
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "a PyTorch process group cannot take a new member";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
      .sidecar = store,
  };
}

}  // namespace psrun

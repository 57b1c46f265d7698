// What torchrun gives its workers. Rank 0 hosts the store.

#include "planner/frameworks/framework.hpp"
#include "planner/frameworks/world.hpp"

namespace psrun {
namespace {

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  variables["MASTER_ADDR"] = context.plan.meeting.host;
  variables["MASTER_PORT"] = cat(context.plan.meeting.port);
  variables["WORLD_SIZE"] = cat(world_size(context.spec, context.plan));
  variables["GROUP_RANK"] = cat(context.rank);
  variables["GROUP_WORLD_SIZE"] = cat(context.spec.cluster.node_count);
  variables["TORCHELASTIC_RUN_ID"] = context.job_id;
  variables["TORCHELASTIC_RESTART_COUNT"] = cat(context.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = cat(context.spec.recovery.max_restarts);
  if (context.spec.cluster.node_count > 1 && !context.machine.interface.empty()) {
    for (const char* name : {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"}) {
      set_default(context, variables, name, context.machine.interface);
    }
  }
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  if (process.id >= world_size(context.spec, context.plan)) return;
  const RoleSpec& role = context.role_of(process);
  variables["RANK"] = cat(process.id);
  // Counted within the role, so that a trainer's LOCAL_RANK is its GPU whatever servers there are.
  variables["LOCAL_RANK"] = cat(process.local_index);
  variables["LOCAL_WORLD_SIZE"] = cat(context.local_count(process));
  variables["ROLE_NAME"] = role.name;
  variables["ROLE_RANK"] = cat(process.index);
  variables["ROLE_WORLD_SIZE"] = cat(context.of_role(role.name).size());
  if (role.gpus) variables["CUDA_VISIBLE_DEVICES"] = join(*role.gpus, ",");
}

}  // namespace

Framework torch_framework() {
  return {
      .name = "torch",
      .has_servers_by_default = false,
      .needs_meeting_port = true,
      .cleared = {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE", "RANK", "LOCAL_RANK"},
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "a PyTorch process group cannot take a new member";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

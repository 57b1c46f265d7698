// What torchrun gives its workers.

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

void read_flags(Settings& settings, const Environment& /*environment*/, JobSpec& /*spec*/) {
  const std::string way = settings.strongest({"cluster_node_ips", "master", "master_addr"});
  if (settings.boolean("standalone")) {
    if (parse_integer(settings.text("nnodes")) > 1)
      throw settings.error("standalone", "needs --nnodes 1");
    for (const char* name : {"master", "rank", "node_ip"}) settings.drop(name);
    settings.set("cluster_node_ips", "127.0.0.1", Settings::Source::kPlatformOverride,
                 "--standalone");
  } else if (way == "master_addr") {
    settings.copy(way, "master");
    settings.set("nnodes", "1", Settings::Source::kPlatformDefault, "--nnodes");
  }
}

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  variables["MASTER_ADDR"] = context.plan.meeting.host;
  variables["MASTER_PORT"] = cat(context.plan.meeting.port);
  variables["WORLD_SIZE"] = cat(context.plan.world_size);
  variables["GROUP_RANK"] = cat(context.rank);
  variables["GROUP_WORLD_SIZE"] = cat(context.plan.roster.size());
  variables["TORCHELASTIC_RUN_ID"] = context.job_id;
  variables["TORCHELASTIC_RESTART_COUNT"] = cat(context.attempt);
  variables["TORCHELASTIC_MAX_RESTARTS"] = cat(context.spec.recovery.max_restarts);
  if (context.plan.roster.size() > 1 && !context.machine.interface.empty()) {
    for (const char* name : {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"}) {
      set_default(context, variables, name, context.machine.interface);
    }
  }
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  if (!process.world_rank) return;
  const RoleSpec& role = context.role_of(process);
  variables["RANK"] = cat(*process.world_rank);
  // Counted within the role, so that a trainer's LOCAL_RANK is its GPU whatever servers there are.
  variables["LOCAL_RANK"] = cat(process.local_index);
  variables["LOCAL_WORLD_SIZE"] = cat(context.local_count(process));
  variables["ROLE_NAME"] = role.name;
  variables["ROLE_RANK"] = cat(process.index);
  variables["ROLE_WORLD_SIZE"] = cat(context.of_role(role.name).size());
  if (role.gpus) variables["CUDA_VISIBLE_DEVICES"] = join(*role.gpus, ",");
}

/// Only a rank's own Python is sure to have a torch whose store it can talk to.
SidecarSpec store(const AttemptContext& context, const std::string& folder) {
  Strings words;
  for (const RoleSpec& role : context.spec.roles) {
    if (!role.in_world || context.of_role(role.name).empty()) continue;
    if (!split(role.command.front(), '/').back().starts_with("python")) return {};
    words.insert(words.end(), role.command.begin(), role.command.end());
  }
  if (words.empty()) return {};
  const bool hosts = context.plan.roster[context.rank].meeting_port != 0;
  words.insert(words.begin(),
               {words.front(), folder + "/torch_store.py", hosts ? "host" : "client"});
  return {"the job's store", words};
}

}  // namespace

Framework torch_framework() {
  return {
      .name = "torch",
      // clang-format off
      .flags = {
        {"master_addr", {"HOST"}, "the leader's host", {}, Flag::kNamesLeader},
        {"master_port", flag::port(&JobSpec::meeting_port), "MASTER_PORT (default: a free port)", {}, Flag::kNodesMustAgree},
        {"standalone", {}, "run on this machine alone", {}, Flag::kNamesHosts},
      },
      .refused_flags = {
        {{"rdzv_endpoint"}, "use --master HOST:PORT"},
        {{"rdzv_id"}, "use --job_id"},
        {{"rdzv_backend", "rdzv_conf"}, "nodes always meet over psrun's own channel"},
        {{"local_addr"}, "use --node_ip"},
        {{"module"}, "write -m MODULE in place of the program"},
        {{"no_python", "run_path", "start_method"}, "only a .py program or -m runs under Python"},
        {{"monitor_interval"}, "psrun sees an exit at once"},
        {{"tee", "t", "redirects", "r", "local_ranks_filter"}, "all output is logged; --console chooses whose is shown"},
        {{"role"}, "name roles under `roles:` in a job file"},
      },
      // clang-format on
      .has_servers_by_default = false,
      .needs_meeting_port = true,
      .cleared = {"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE", "RANK", "LOCAL_RANK"},
      .read_flags = read_flags,
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "a PyTorch process group cannot take a new member";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
      .sidecar = store,
  };
}

}  // namespace psrun

#include "planner/frameworks/paddle_collective.hpp"

#include <algorithm>

namespace psrun::paddle_collective {
namespace {

bool is_collective(const JobSpec& spec) {
  return std::ranges::none_of(spec.roles, [&](const RoleSpec& role) {
    return role.serves && !role.builtin && wants_role(spec, role.name);
  });
}

/// FLAGS_selected_gpus holds positions among the devices that the process sees.
void select_devices(const AttemptContext& context, const PlannedProcess& trainer,
                    Environment& variables) {
  const std::optional<Strings>& dealt = context.role_of(trainer).gpus;
  const Strings gpus = dealt.value_or(context.machine.gpus);
  if (gpus.empty()) return set_default(context, variables, "PADDLE_DISTRI_BACKEND", "gloo");
  const bool asked = was_asked_for(context.spec);
  if (dealt && !asked) return;
  if (dealt) show_devices(context, gpus, variables);
  Strings positions = {cat(trainer.local_index % gpus.size())};
  if (asked && context.local_count(trainer) == 1) {
    while (positions.size() < gpus.size()) positions.push_back(cat(positions.size()));
  }
  variables["FLAGS_selected_gpus"] = join(positions, ",");
}

}  // namespace

void read_run_mode(Settings& settings, const Machine& machine, JobSpec& spec) {
  const std::string mode = settings.text("run_mode", "ps");
  if (!has({"ps", "ps-heter", "collective"}, mode))
    throw settings.expected("run_mode", "ps, ps-heter or collective");
  if (spec.builtin_servers && settings.has("run_mode") && mode != "collective")
    throw settings.error("run_mode", "needs Paddle's own servers; drop it, or --builtin_servers");
  if (mode != "collective") return;
  spec.framework_settings["collective"] = "1";
  if (!spec.builtin_servers && !settings.has_any({"server_num", "servers_per_node"}))
    settings.set("server_num", "0", Settings::Source::kPlatformDefault, "--run_mode");
  if (!settings.has_any({"gpus", "worker_num", "workers_per_node", "trainer_num", "workers"}))
    settings.set("workers_per_node", machine.gpus.empty() ? "1" : "gpu",
                 Settings::Source::kPlatformDefault, "--run_mode");
}

bool was_asked_for(const JobSpec& spec) { return spec.framework_settings.contains("collective"); }

void shape(JobSpec& spec) {
  if (was_asked_for(spec)) let_nodes_differ(spec);
  // Paddle would meet there, and not at PADDLE_MASTER.
  if (is_collective(spec)) spec.withheld = {"MASTER_ADDR", "MASTER_PORT"};
}

void check(const JobSpec& spec) {
  if (!was_asked_for(spec) || is_collective(spec)) return;
  throw usage_error(
      "--run_mode collective runs trainers alone; drop it, or the servers and other workers");
}

Strings warnings(const Review& job) {
  const Settings& settings = job.settings;
  Strings withheld = job.spec.withheld;
  std::erase_if(withheld, [&](const std::string& name) {
    return !job.machine.environment.contains(name) || job.spec.variables.contains(name);
  });
  if (!withheld.empty()) {
    return {cat("roles do not get ", join(withheld, ", "), ", which Paddle would take for ",
                "PADDLE_MASTER; use --env if they need that")};
  }
  const bool per_device =
      settings.has("gpus") || settings.spelt("workers_per_node", "nproc_per_node");
  const bool mode_is_clear = settings.has_any(
      {"run_mode", "config", "server_num", "servers", "servers_per_node", "server_nodes",
       "worker_num", "trainer_num", "workers", "heter_worker_num", "heter_workers"});
  if (!per_device || mode_is_clear || job.spec.builtin_servers) return {};
  return {
      "this job has servers, but Paddle's launcher would run the same flags without; add "
      "--run_mode collective, or --run_mode ps to keep them"};
}

void add_variables(const AttemptContext& context, const PlannedProcess& trainer,
                   Environment& variables) {
  if (!is_collective(context.spec)) return;
  variables["PADDLE_MASTER"] = context.plan.meeting.text();
  variables["PADDLE_CURRENT_ENDPOINT"] = trainer.endpoint.text();
  variables["PADDLE_GLOBAL_RANK"] = cat(trainer.index);
  variables["PADDLE_GLOBAL_SIZE"] = cat(context.of_role(kTrainerRole).size());
  variables["PADDLE_LOCAL_RANK"] = variables["PADDLE_RANK_IN_NODE"] = cat(trainer.local_index);
  variables["PADDLE_LOCAL_SIZE"] = cat(context.local_count(trainer));
  select_devices(context, trainer, variables);
}

}  // namespace psrun::paddle_collective

// TF_CONFIG, for ParameterServerStrategy and, with no servers, MultiWorkerMirroredStrategy.

#include <algorithm>

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

struct TaskType {
  std::string_view role;
  std::string_view type;
};

constexpr TaskType kClusterTypes[] = {
    {"chief", "chief"}, {kServerRole, "ps"}, {kTrainerRole, "worker"}};

void read_flags(Settings& settings, const Machine& /*machine*/, JobSpec& spec) {
  if (settings.has("server_wait")) spec.framework_settings["server_wait"] = "given";
}

/// Only the chief ever exits: workers and servers wait for its orders.
void shape(JobSpec& spec) {
  if (!has_framework_servers(spec)) return;
  RoleSpec& workers = *spec.find_role(kTrainerRole);
  workers.awaited = false;
  workers.serves = true;
  if (!spec.framework_settings.contains("server_wait")) spec.timeouts.server_wait = 0s;
  spec.roles.push_back(single_role("chief", spec, workers));
}

void check(const JobSpec& spec) {
  const auto ends_job = [&](const RoleSpec& role) {
    return role.awaited && wants_role(spec, role.name);
  };
  if (wants_role(spec, "chief") || !has_framework_servers(spec) ||
      std::ranges::any_of(spec.roles, ends_job))
    return;
  throw usage_error(
      "with servers, the chief ends a TensorFlow job, and this one has none; drop the chief's "
      "`count: 0`, or give the trainers `wait: true` if they exit by themselves");
}

std::string why_no_lone_restart(const JobSpec& spec, const Environment& /*inherited*/) {
  if (!has_framework_servers(spec)) return "without servers, TensorFlow's workers run in step";
  return spec.recovery.restart == "process" ? "TensorFlow's chief gives up on a lost server" : "";
}

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  if (has_framework_servers(context.spec)) {
    set_default(context, variables, "GRPC_FAIL_FAST", "use_caller");
  }
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  const std::string& role = context.role_of(process).name;
  std::string_view own_type = role == "evaluator" ? "evaluator" : "";
  Strings cluster;
  for (const TaskType& task : kClusterTypes) {
    if (task.role == role) own_type = task.type;
    const std::string list = endpoint_list(context.of_role(task.role));
    if (list.empty() || context.spec.find_role(task.role)->builtin) continue;
    cluster.push_back(cat("\"", task.type, "\": [\"", replace_all(list, ",", "\", \""), "\"]"));
  }
  if (own_type.empty()) return;
  variables["TF_CONFIG"] = cat(R"({"cluster": {)", join(cluster, ", "), R"(}, "task": {"type": ")",
                               own_type, R"(", "index": )", process.index, "}}");
}

}  // namespace

Framework tensorflow_framework() {
  return {
      .name = "tensorflow",
      .roles = {{.name = "chief", .log_stem = "chieflog", .training_role = "TRAINER"},
                {.name = "evaluator",
                 .log_stem = "evaluatorlog",
                 .training_role = "EVALUATOR",
                 .awaited = false}},
      .cleared = {"TF_CONFIG"},
      .lone_role = "chief",
      .read_flags = read_flags,
      .shape = shape,
      .check = check,
      .why_no_lone_restart = why_no_lone_restart,
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

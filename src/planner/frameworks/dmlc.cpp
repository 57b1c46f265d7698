// ps-lite, MXNet and BytePS. They rank by address and port, so each process is told its own port.

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr std::string_view kSchedulerRole = "scheduler";

void shape(JobSpec& spec) {
  if (spec.builtin_servers) {
    throw usage_error(
        "--builtin_servers: a dmlc job needs ps-lite's servers; drop this flag, or choose another "
        "--framework");
  }
  spec.roles.push_back(single_role(kSchedulerRole, spec, *spec.find_role(kServerRole)));
}

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  for (const PlannedProcess& scheduler : context.of_role(kSchedulerRole)) {
    variables["DMLC_PS_ROOT_URI"] = scheduler.endpoint.host;
    variables["DMLC_PS_ROOT_PORT"] = cat(scheduler.endpoint.port);
  }
  variables["DMLC_NUM_SERVER"] = cat(context.of_role(kServerRole).size());
  variables["DMLC_NUM_WORKER"] = cat(context.of_role(kTrainerRole).size());
  variables["DMLC_NODE_HOST"] = context.plan.roster[context.rank].address;
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  const std::string& role = context.role_of(process).name;
  if (role == kServerRole) variables["DMLC_ROLE"] = "server";
  if (role == kSchedulerRole) variables["DMLC_ROLE"] = "scheduler";
  if (role == kTrainerRole) {
    variables["DMLC_ROLE"] = "worker";
    variables["DMLC_WORKER_ID"] = cat(process.index);
  }
  variables["PORT"] = cat(process.endpoint.port);
}

}  // namespace

Framework dmlc_framework() {
  return {
      .name = "dmlc",
      .roles = {{.name = "scheduler",
                 .log_stem = "schedulerlog",
                 .training_role = "SCHEDULER",
                 .awaited = false,
                 .serves = true}},
      .cleared = {"DMLC_ROLE", "DMLC_RANK", "DMLC_WORKER_ID", "DMLC_LOCAL"},
      .lone_role = kSchedulerRole,
      .shape = shape,
      .why_no_lone_restart = [](const JobSpec&, const Environment&) -> std::string {
        return "one death hangs the rest of a ps-lite job";
      },
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

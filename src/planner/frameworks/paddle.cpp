// Paddle 2's variables. With only the 1.5 launcher's four, each process would be a lone trainer 0.

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr std::string_view kHeterRole = "heter_trainer";
constexpr std::string_view kCoordinatorRole = "coordinator";

std::string with_gloo(const JobSpec& spec, const Environment& inherited) {
  const std::string value = spec.with_gloo.value_or(
      value_or(spec.variables, "PADDLE_WITH_GLOO", value_or(inherited, "PADDLE_WITH_GLOO")));
  return value.empty() ? "0" : value;
}

std::string why_no_lone_restart(const JobSpec& spec, const Environment& inherited) {
  return with_gloo(spec, inherited) == "0" ? "" : "Paddle's processes meet over gloo only once";
}

/// The pipeline: trainers are stage 1, and heterogeneous workers the stages after it.
std::vector<std::span<const PlannedProcess>> pipeline(const AttemptContext& context) {
  std::vector stages = {context.of_role(kTrainerRole)};
  std::span<const PlannedProcess> rest = context.of_role(kHeterRole);
  const std::vector<int>& sizes = context.spec.heter_stage_sizes;
  for (std::size_t i = 0; i + 1 < sizes.size() && sizes[i] <= std::ssize(rest); ++i) {
    stages.push_back(rest.first(sizes[i]));
    rest = rest.subspan(sizes[i]);
  }
  stages.push_back(rest);
  return stages;
}

void add_pipeline_variables(const AttemptContext& context, const PlannedProcess& process,
                            Environment& variables) {
  const auto stages = pipeline(context);
  Strings sizes;
  std::size_t own = 0;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    sizes.push_back(cat(stages[i].size()));
    if (!stages[i].empty() && process.id >= stages[i].front().id) own = i;
  }
  const Strings& devices = context.spec.heter_devices;
  variables["STAGE_ID"] = cat(own + 1);
  variables["STAGE_NUM"] = cat(stages.size());
  variables["PADDLE_STAGE_TRAINERS_NUM"] = cat("[", join(sizes, ", "), "]");
  variables["PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST"] =
      own == 0 ? "" : endpoint_list(stages[own - 1]);
  variables["PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST"] =
      own + 1 == stages.size() ? "" : endpoint_list(stages[own + 1]);
  variables["HETER_DEVICE_TYPE"] = own == 0 || own > devices.size() ? "cpu" : devices[own - 1];
}

void add_shared_variables(const AttemptContext& context, Environment& variables) {
  variables["PADDLE_PSERVERS_IP_PORT_LIST"] = variables["ENDPOINTS"];
  variables["PADDLE_TRAINER_ENDPOINTS"] = variables["PSRUN_TRAINER_ENDPOINTS"];
  variables["PADDLE_TRAINERS_NUM"] = variables["TRAINER_NUM"];
  variables["POD_IP"] = context.plan.roster[context.rank].address;
  variables["PADDLE_NNODES"] = cat(context.spec.cluster.node_count);
  variables["PADDLE_LOG_DIR"] = context.log_dir;
  // Scripts turn gloo on by themselves, so its settings are always there.
  variables["PADDLE_WITH_GLOO"] = with_gloo(context.spec, context.machine.environment);
  variables["PADDLE_GLOO_RENDEZVOUS"] = "3";
  variables["PADDLE_GLOO_HTTP_ENDPOINT"] = context.plan.meeting.text();
  variables["PADDLE_GLOO_FS_PATH"] = context.private_dir + "/gloo";
  if (const auto workers = context.of_role(kHeterRole); !workers.empty()) {
    variables["PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST"] = endpoint_list(workers);
  }
  if (const auto coordinators = context.of_role(kCoordinatorRole); !coordinators.empty()) {
    variables["PADDLE_COORDINATOR_ENDPOINTS"] = endpoint_list(coordinators);
  }
}

void add_process_variables(const AttemptContext& context, const PlannedProcess& process,
                           Environment& variables) {
  const RoleSpec& role = context.role_of(process);
  const bool trainer = role.name == kTrainerRole;
  variables["PADDLE_ROLE"] = role.training_role;
  variables["PADDLE_PORT"] = cat(process.endpoint.port);
  if (trainer || role.name == kCoordinatorRole) variables["PADDLE_TRAINER_ID"] = cat(process.index);
  if (role.name == kCoordinatorRole) {
    variables["PADDLE_COORDINATOR_NUM"] = cat(context.of_role(kCoordinatorRole).size());
  }
  if (role.gpus && !role.gpus->empty()) variables["FLAGS_selected_gpus"] = "0";
  if ((trainer || role.name == kHeterRole) && !context.of_role(kHeterRole).empty()) {
    add_pipeline_variables(context, process, variables);
  }
}

}  // namespace

Framework paddle_framework() {
  return {
      .name = "paddle",
      .needs_meeting_port = true,
      .cleared = {"PADDLE_PSERVER_ID", "PADDLE_TRAINER_ID", "FLAGS_selected_gpus",
                  "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST", "PADDLE_COORDINATOR_ENDPOINTS"},
      .why_no_lone_restart = why_no_lone_restart,
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

// Paddle 2's variables. With only the 1.5 launcher's four, each process would be a lone trainer 0.

#include <set>

#include "planner/frameworks/paddle_collective.hpp"

namespace psrun {
namespace {

constexpr std::string_view kHeterRole = "heter_trainer";
constexpr std::string_view kCoordinatorRole = "coordinator";

/// Paddle's launcher reads these in place of flags.
constexpr std::pair<const char*, const char*> kLauncherVariables[] = {
    {"PADDLE_MASTER", "master"},
    {"PADDLE_NNODES", "nnodes"},
    {"PADDLE_RANK", "rank"},
    {"PADDLE_IPS", "cluster_node_ips"},
    {"PADDLE_RUN_MODE", "run_mode"},
    {"PADDLE_DEVICES", "gpus"},
    {"PADDLE_NPROC_PER_NODE", "workers_per_node"},
    {"PADDLE_SERVER_NUM", "server_num"},
    {"PADDLE_TRAINER_NUM", "trainer_num"},
    {"PADDLE_SERVERS_ENDPOINTS", "servers"},
    {"PADDLE_TRAINERS_ENDPOINTS", "workers"},
    {"PADDLE_MAX_RESTART", "max_restart"}};

Strings read_stage_sizes(const Settings& settings, const std::string& name) {
  Strings sizes;
  for (const std::string& stage : split_list(settings.text(name), ';')) {
    const auto size =
        name == "heter_workers" ? std::ssize(split_list(stage)) : parse_integer(stage).value_or(0);
    if (size < 1 || size > kMaxProcessesPerNode) {
      throw settings.error(name, "expected workers for each stage, with ; between stages");
    }
    sizes.push_back(cat(size));
  }
  return sizes;
}

void read_heter_stages(const Settings& settings, JobSpec& spec) {
  const Strings listed = read_stage_sizes(settings, "heter_workers");
  const Strings numbered = read_stage_sizes(settings, "heter_worker_num");
  if (!listed.empty() && !numbered.empty() && listed != numbered) {
    throw settings.error("heter_worker_num",
                         "it differs from the endpoints given; drop it, or make them agree");
  }
  const Strings& sizes = listed.empty() ? numbered : listed;
  const Strings devices = split_list(settings.text("heter_devices"), ';');
  if (!devices.empty() && devices.size() != sizes.size()) {
    throw settings.error("heter_devices", cat("--heter_worker_num or --heter_workers gives ",
                                              counted(std::ssize(sizes), "stage"),
                                              "; name a device type for each, with ; between"));
  }
  if (sizes.empty()) return;
  spec.framework_settings["stage_sizes"] = join(sizes, ";");
  spec.framework_settings["devices"] = join(devices, ";");
  Count& count = spec.roles.emplace_back(make_role(kHeterRole)).count = {0};
  for (const std::string& size : sizes) count.number += std::stoi(size);
}

void read_flags(Settings& settings, const Machine& machine, JobSpec& spec) {
  paddle_collective::read_run_mode(settings, machine, spec);
  const auto inherited =
      parse_integer(value_or(machine.environment, "FLAGS_START_PORT")).value_or(0);
  if (!spec.start_port && inherited > 0 && inherited <= 65535) spec.start_port = inherited;
  read_heter_stages(settings, spec);
  if (settings.has("with_gloo")) spec.framework_settings["with_gloo"] = settings.text("with_gloo");
  if (!settings.list("coordinators").empty() || settings.has("coordinator_num")) {
    spec.roles.push_back(make_role(kCoordinatorRole));
  }
}

std::string with_gloo(const JobSpec& spec, const Environment& inherited) {
  const std::string value = value_or(
      spec.framework_settings, "with_gloo",
      value_or(spec.variables, "PADDLE_WITH_GLOO", value_or(inherited, "PADDLE_WITH_GLOO")));
  return value.empty() ? "0" : value;
}

std::string why_no_lone_restart(const JobSpec& spec, const Environment& inherited) {
  if (paddle_collective::was_asked_for(spec)) return "Paddle's collective ranks meet only once";
  return with_gloo(spec, inherited) == "0" ? "" : "Paddle's processes meet over gloo only once";
}

bool names_other_hosts(std::string_view variable, const std::string& value) {
  if (variable == "PADDLE_NNODES") return value != "1" && value != "1:1";
  if (variable != "PADDLE_IPS" && !variable.ends_with("_ENDPOINTS")) return false;
  std::set<std::string> hosts;
  for (const std::string& endpoint : split_list(value)) hosts.insert(split(endpoint, ':').front());
  return hosts.size() > 1;
}

Strings warnings(const Review& job) {
  if (!job.chosen) return {};
  Strings found = paddle_collective::warnings(job);
  const Environment& inherited = job.machine.environment;
  if (with_gloo(job.spec, inherited) != "0" && !job.spec.cluster.alone()) {
    found.emplace_back(
        "Paddle's role maker ignores GLOO_SOCKET_IFNAME, and gives gloo the address of each "
        "host's own name; check that `hostname -i` prints no loopback address on any of them");
  }
  // Under psrun, they describe the job around this one.
  if (inherited.contains("PSRUN_NAME")) return found;
  for (const auto& [variable, flag] : kLauncherVariables) {
    if (value_or(inherited, variable).empty() || job.settings.has(flag)) continue;
    const std::string advice =
        cat("psrun takes no setting from ", variable, "; give it as --", flag);
    if (job.spec.cluster.alone() && names_other_hosts(variable, inherited.at(variable)))
      throw usage_error(advice + ", or unset it. Without it each host would train alone");
    found.push_back(advice);
  }
  return found;
}

/// One each, in turn, from those that were chosen or else from all.
void deal_heter_device(const AttemptContext& context, const PlannedProcess& process,
                       Environment& variables) {
  const auto own = [&](const Strings& devices) {
    return devices[process.local_index % devices.size()];
  };
  Strings gpus = context.machine.gpus;
  const Strings chosen = context.spec.find_role(kTrainerRole)->gpus.value_or(Strings());
  if (!gpus.empty() && !chosen.empty()) gpus = chosen;
  if (!gpus.empty()) {
    show_devices(context, {own(gpus)}, variables);
    variables["FLAGS_selected_gpus"] = "0";
  }
  Strings xpus = split_list(value_or(context.machine.environment, "XPU_VISIBLE_DEVICES"));
  if (xpus.empty()) xpus = gpus;
  variables["XPU_VISIBLE_DEVICES"] = xpus.empty() ? cat(process.local_index) : own(xpus);
  variables["FLAGS_selected_xpus"] = "0";
}

/// The pipeline: trainers are stage 1, and heterogeneous workers the stages after it.
std::vector<std::span<const PlannedProcess>> pipeline(const AttemptContext& context) {
  std::vector stages = {context.of_role(kTrainerRole)};
  std::span<const PlannedProcess> rest = context.of_role(kHeterRole);
  const Strings sizes = split_list(value_or(context.spec.framework_settings, "stage_sizes"), ';');
  for (std::size_t i = 0; i + 1 < sizes.size() && std::stoul(sizes[i]) <= rest.size(); ++i) {
    stages.push_back(rest.first(std::stoul(sizes[i])));
    rest = rest.subspan(stages.back().size());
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
  const Strings devices = split_list(value_or(context.spec.framework_settings, "devices"), ';');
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
  variables["PADDLE_PSERVERS_IP_PORT_LIST"] =
      context.spec.builtin_servers ? "" : variables["ENDPOINTS"];
  variables["PADDLE_TRAINER_ENDPOINTS"] = variables["PSRUN_TRAINER_ENDPOINTS"];
  variables["PADDLE_TRAINERS_NUM"] = variables["TRAINER_NUM"];
  variables["POD_IP"] = context.plan.roster[context.rank].address;
  variables["PADDLE_NNODES"] = cat(context.plan.roster.size());
  variables["PADDLE_LOG_DIR"] = context.log_dir;
  // Scripts turn gloo on by themselves, so its settings are always there.
  variables["PADDLE_WITH_GLOO"] = with_gloo(context.spec, context.machine.environment);
  variables["PADDLE_GLOO_RENDEZVOUS"] = "3";
  variables["PADDLE_GLOO_HTTP_ENDPOINT"] = context.plan.meeting.text();
  variables["PADDLE_GLOO_FS_PATH"] = context.private_dir + "/gloo";
  name_interface(context, variables, "GLOO_");
  if (const auto workers = context.of_role(kHeterRole); !workers.empty()) {
    variables["PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST"] = endpoint_list(workers);
    variables["PADDLE_HETER_TRAINER_IP_PORT_LIST"] = endpoint_list(workers);  // Its older name.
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
  if (role.name == kHeterRole && !role.gpus) deal_heter_device(context, process, variables);
  if (trainer) paddle_collective::add_variables(context, process, variables);
  if ((trainer || role.name == kHeterRole) && !context.of_role(kHeterRole).empty()) {
    add_pipeline_variables(context, process, variables);
  }
}

}  // namespace

Framework paddle_framework() {
  return {
      .name = "paddle",
      // clang-format off
      .flags = {
        {"with_gloo", {"VALUE"}, "PADDLE_WITH_GLOO (default 0)"},
        {"gloo_port", flag::port(&JobSpec::meeting_port), "the port for gloo's meeting (default: a free port)", {"http_port"}, Flag::kNodesMustAgree},
        {"heter_worker_num", flag::list("N;N", ';'), "heterogeneous workers in each stage"},
        {"heter_workers", flag::list("H:P,H:P;H:P", ';'), "their endpoints, stage by stage", {}, Flag::kNamesHosts, "heter_trainer.endpoints"},
        {"heter_devices", flag::list("cpu;gpu", ';'), "each stage's device type"},
        {"coordinator_num", {"N"}, "federated coordinators", {}, {}, "coordinator.count"},
        {"coordinators", flag::list("H:P,..."), "their endpoints", {}, Flag::kNamesHosts, "coordinator.endpoints"},
        {"run_mode", {"ps|collective"}, "collective: no servers, and a trainer for each GPU (default ps)"},
      },
      .refused_flags = {
        {{"selected_gpus"}, "use --gpus"},
        {{"sort_ip", "legacy"}, "nodes always meet over psrun's own channel"},
        {{"log_overwrite"}, "all output is logged; --console chooses whose is shown"},
        {{"elastic_level", "elastic_timeout", "elastic_server", "elastic_pre_hook", "scale", "force"},
         "--nnodes MIN:MAX resizes a job, and --max_restart restarts it"},
        {{"xpus", "npus", "mlus"}, "psrun deals only NVIDIA devices, AMD's and Neuron cores, with --gpus; set others with --env"},
        {{"backend"}, "use --env PADDLE_DISTRI_BACKEND=NAME"},
        {{"enable_auto_mapping", "cluster_topo_path", "rank_mapping_path", "auto_parallel_config", "auto_cluster_config",
          "auto_tuner_json"}, "psrun neither maps nor tunes a job; use Paddle's launcher for that"},
        {{"enable_gpu_log"}, "run nvidia-smi as a role of your own, in a job file"},
        {{"use_paddlecloud"}, "name the hosts with --ips"},
      },
      .roles = {
        {.name = "heter_trainer", .log_stem = "heterlog", .training_role = "HETER_TRAINER", .awaited = false, .serves = true, .picks_devices = true},
        {.name = "coordinator", .log_stem = "coordinator", .training_role = "COORDINATOR", .awaited = false, .serves = true},
      },
      // clang-format on
      .role_aliases = {{"heter", "heter_trainer"}, {"heter_worker", "heter_trainer"}},
      .reserved_ports = {8500, 8999},
      .needs_meeting_port = true,
      .drops_proxy = true,
      .cleared = {"PADDLE_PSERVER_ID", "PADDLE_TRAINER_ID", "FLAGS_selected_gpus",
                  "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST", "PADDLE_HETER_TRAINER_IP_PORT_LIST",
                  "PADDLE_COORDINATOR_ENDPOINTS"},
      .read_flags = read_flags,
      .shape = paddle_collective::shape,
      .check = paddle_collective::check,
      .warnings = warnings,
      .why_no_lone_restart = why_no_lone_restart,
      .add_shared_variables = add_shared_variables,
      .add_process_variables = add_process_variables,
  };
}

}  // namespace psrun

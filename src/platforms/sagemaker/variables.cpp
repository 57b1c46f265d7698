#include "platforms/sagemaker/variables.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/hyperparameters.hpp"
#include "platforms/sagemaker/unicode.hpp"

namespace psrun::sagemaker {
namespace {

Value or_else(const Value& value, const Value& fallback) {
  return value.is(Value::Kind::kNone) ? fallback : value;
}

Value variable(const Environment& environment, const std::string& name) {
  return environment.contains(name) ? Value::string(environment.at(name)) : Value();
}

int neuron_cores() {
  const std::string devices = "/sys/devices/virtual/neuron_device/";
  std::int64_t cores = 0;
  for (const std::string& device : list_folder(devices)) {
    cores += parse_integer(read_file(devices + device + "/core_count").value_or("")).value_or(0);
  }
  return static_cast<int>(cores);
}

Value distribution_groups(const Value& parameters, const std::string& own_group) {
  const auto enabled = [&](const char* strategy) {
    return parameters[cat("sagemaker_", strategy, "_enabled")].truthy();
  };
  const auto strategies = {"mpi",
                           "parameter_server",
                           "distributed_dataparallel",
                           "pytorch_ddp",
                           "pytorch_xla_multi_worker",
                           "torch_distributed",
                           "multi_worker_mirrored_strategy"};
  return or_else(
      parameters["sagemaker_distribution_instance_groups"],
      std::ranges::any_of(strategies, enabled) ? Value::list({own_group}) : Value::list());
}

void add_hosts(const Config& config, Value& job) {
  const Value& resources = config.resources;
  const std::string own_group = resources["current_group_name"].text_or("homogeneousCluster");
  const Value chosen = distribution_groups(framework_parameters(config), own_group);
  const Strings chosen_names =
      chosen.is(Value::Kind::kList) ? chosen.texts() : Strings{chosen.text};
  const Strings hosts = resources["hosts"].texts();
  Value groups = Value::dict();
  Strings distributed = resources["instance_groups"].truthy() ? Strings() : hosts;
  for (const Value& group : resources["instance_groups"].items) {
    groups.set(group["instance_group_name"].text, group);
    if (!has(chosen_names, group["instance_group_name"].text)) continue;
    for (const std::string& host : group["hosts"].texts()) distributed.push_back(host);
  }
  const std::string master = distributed.empty() ? hosts.front() : distributed.front();
  job.set("hosts", resources["hosts"])
      .set("current_host", resources["current_host"])
      .set("current_instance_type",
           Value::string(resources["current_instance_type"].text_or("local")))
      .set("current_instance_group", Value::string(own_group))
      .set("current_instance_group_hosts", Value::list(groups[own_group]["hosts"].texts()))
      .set("instance_groups", Value::list(groups.keys))
      .set("instance_groups_dict", groups)
      .set("is_hetero", Value::boolean(groups.keys.size() > 1))
      .set("distribution_instance_groups", chosen)
      .set("distribution_hosts", Value::list(distributed))
      .set("master_hostname", Value::string(master))
      .set("is_master", Value::boolean(master == config.current_host()))
      .set("network_interface_name",
           Value::string(resources["network_interface_name"].text_or("eth0")))
      .set("topology", or_else(resources["topology"], Value::list()))
      .set("resource_config", resources);
}

void add_folders(const Config& config, Value& job) {
  for (const char* folder :
       {"model", "input", "input/config", "output", "output/data", "output/intermediate"}) {
    job.set(replace_all(folder, "/", "_") + "_dir", Value::string(cat(config.base, "/", folder)));
  }
  Value channels = Value::dict();
  for (const std::string& name : config.channels.keys) {
    channels.set(name, Value::string(cat(config.base, "/input/data/", name)));
  }
  job.set("channel_input_dirs", channels).set("input_data_config", config.channels);
}

void add_program(const Config& config, const Environment& environment, Value& job) {
  const Value program = entry_point(config, environment);
  std::string module = str(program);
  if (module.ends_with(".py")) module.resize(module.size() - 3);
  const Value parallel = variable(environment, "SM_HP_MP_PARAMETERS");
  const Value code = config.hyperparameter("sagemaker_submit_directory");
  job.set("user_entry_point", program)
      .set("module_name", Value::string(module))
      .set("module_dir", Value::string(code.text_or(config.base + "/code")))
      .set("framework_module", variable(environment, "SAGEMAKER_TRAINING_MODULE"))
      .set("job_name", variable(environment, "TRAINING_JOB_NAME"))
      .set("log_level",
           or_else(config.hyperparameter("sagemaker_container_log_level"), Value::number(20)))
      .set("hyperparameters", user_hyperparameters(config))
      .set("additional_framework_parameters", framework_parameters(config))
      .set("is_modelparallel_enabled",
           parallel.truthy() ? Value::boolean(parallel.text != "{}") : parallel)
      .set("is_smddprun_installed",
           Value::boolean(!program_on_path(environment, "smddprun").empty()))
      .set("is_smddpmprun_installed",
           Value::boolean(!program_on_path(environment, "smddpmprun").empty()));
}

/// What SM_TRAINING_ENV holds.
Value describe(const Config& config, const PlatformQuery& query) {
  Value job = Value::dict();
  add_hosts(config, job);
  add_folders(config, job);
  add_program(config, query.environment, job);
  return job.set("num_cpus", Value::number(query.cpus))
      .set("num_gpus", Value::number(query.gpus))
      .set("num_neurons", Value::number(neuron_cores()));
}

/// The values that get a variable each, in the order in which they overwrite each other.
Value exported(const Config& config, const Value& job) {
  const Strings withheld = {"additional_framework_parameters",
                            "channel_input_dirs",
                            "distribution_hosts",
                            "hyperparameters",
                            "is_master",
                            "is_modelparallel_enabled",
                            "is_smddpmprun_installed",
                            "is_smddprun_installed",
                            "job_name",
                            "master_hostname",
                            "topology"};
  Value values = Value::dict();
  for (const std::string& name : job.keys) {
    if (!has(withheld, name)) values.set(name, job[name]);
  }
  const Value& channels = job["channel_input_dirs"];
  const Value& hyperparameters = job["hyperparameters"];
  Strings channel_names = channels.keys;
  std::ranges::sort(channel_names);
  values.set("training_env", job)
      .set("channels", Value::list(channel_names))
      .set("hps", hyperparameters)
      .set("user_args", Value::list(role_arguments(config)))
      .set("framework_params", job["additional_framework_parameters"]);
  if (job["topology"].truthy()) values.set("topology", job["topology"]);
  for (const std::string& name : channels.keys) values.set("channel_" + name, channels[name]);
  for (const std::string& name : hyperparameters.keys) {
    // Such a name would end at the `=`, and could then pass for another variable.
    if (!contains(name, "=")) values.set("hp_" + name, hyperparameters[name]);
  }
  return values;
}

}  // namespace

Environment toolkit_variables(const Config& config, const PlatformQuery& query) {
  const std::string region = value_or(query.environment, "AWS_DEFAULT_REGION");
  Environment variables = {
      {"CURRENT_HOST", config.current_host()},
      {"SAGEMAKER_JOB_NAME", config.hyperparameter("sagemaker_job_name").text_or("")},
      {"SAGEMAKER_REGION", config.hyperparameter("sagemaker_region").text_or(region)},
  };
  const Value values = exported(config, describe(config, query));
  for (const std::string& name : values.keys) {
    const Value& value = values[name];
    const bool bare = value.is(Value::Kind::kString) || value.is(Value::Kind::kNone);
    variables["SM_" + unicode_upper(name)] = bare ? value.text_or("") : dumps(value);
  }
  return variables;
}

Environment efa_variables(const std::string& devices, std::string_view instance_type) {
  const auto is_efa = [&](const std::string& name) {
    const std::string facts = read_file(cat(devices, "/", name, "/device/uevent")).value_or("");
    return name.starts_with("efa") || has(split(facts, '\n'), "DRIVER=efa");
  };
  if (std::ranges::none_of(list_folder(devices), is_efa)) return {};
  Environment variables = {{"FI_PROVIDER", "efa"}, {"FI_EFA_FORK_SAFE", "1"}};
  // libfabric aborts if it is told to use RDMA on an adapter that lacks it.
  const bool recent_p = instance_type.starts_with("ml.p") && !instance_type.starts_with("ml.p3");
  if (recent_p || instance_type.starts_with("ml.trn")) variables["FI_EFA_USE_DEVICE_RDMA"] = "1";
  return variables;
}

Value entry_point(const Config& config, const Environment& environment) {
  const Value baked_in = variable(environment, "SAGEMAKER_PROGRAM");
  return baked_in.truthy() ? baked_in : config.hyperparameter("sagemaker_program");
}

}  // namespace psrun::sagemaker

#include "platforms/sagemaker/distribution.hpp"

#include <algorithm>

#include "base/command_words.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/entry.hpp"

namespace psrun::sagemaker {
namespace {

struct Distribution {
  std::string setting;     ///< As messages name it. Empty: the job has none.
  std::string framework;   ///< Empty: it is not known.
  bool by_device = false;  ///< Without a count, each device gets a process.
  bool without_servers = false;
  Value per_host;
  Value total;
  Strings mpirun_options;
};

bool enabled(const Config& config, std::string_view strategy) {
  return config.hyperparameter(cat("sagemaker_", strategy, "_enabled")).truthy();
}

Distribution parameter_server(const Config& config, const Environment& environment) {
  const std::string toolkit = value_or(environment, "SAGEMAKER_TRAINING_MODULE");
  Distribution found{.setting = "sagemaker_parameter_server_enabled"};
  if (contains(toolkit, "mxnet")) found.framework = "dmlc";
  if (contains(toolkit, "tensorflow")) found.framework = "tensorflow";
  // That toolkit starts no server for a single host.
  found.without_servers = found.framework == "tensorflow" && config.hosts().size() == 1;
  return found;
}

Distribution of_estimator(const Config& config, const Environment& environment) {
  for (const char* strategy : {"distributed_dataparallel", "pytorch_xla_multi_worker"}) {
    if (!enabled(config, strategy)) continue;
    throw usage_error(cat("psrun cannot follow sagemaker_", strategy, "_enabled, which needs ",
                          "SageMaker's own launcher; use distribution={\"torch_distributed\": ",
                          "{\"enabled\": True}}, or run the job without psrun"));
  }
  const Value per_host = config.hyperparameter("sagemaker_mpi_num_of_processes_per_host");
  for (const char* strategy : {"torch_distributed", "pytorch_ddp"}) {
    if (!enabled(config, strategy)) continue;
    return {cat("sagemaker_", strategy, "_enabled"), "torch", true, false, per_host};
  }
  if (enabled(config, "parameter_server")) return parameter_server(config, environment);
  if (enabled(config, "multi_worker_mirrored_strategy"))
    return {"sagemaker_multi_worker_mirrored_strategy_enabled", "tensorflow", false, true};
  if (!enabled(config, "mpi")) return {};
  if (config.hyperparameter("mp_parameters").truthy()) {
    throw usage_error(
        "psrun cannot follow smdistributed's modelparallel over MPI (mp_parameters), which needs "
        "SageMaker's own launcher; run the job without psrun");
  }
  const std::string options = "sagemaker_mpi_custom_mpi_options";
  return {.setting = "sagemaker_mpi_enabled",
          .framework = "mpi",
          .by_device = true,
          .per_host = per_host,
          .total = config.hyperparameter("sagemaker_mpi_num_processes"),
          .mpirun_options = split_command(config.hyperparameter(options).text_or(""), options, "")};
}

Distribution of_model_trainer(const Environment& environment) {
  const std::string text = value_or(environment, "SM_DISTRIBUTED_CONFIG");
  if (text.empty()) return {};
  const Value settings = loads(text).value_or(Value());
  // The settings do not name their class, but each class has fields of its own.
  const bool mpi = has(settings.keys, "mpi_additional_options");
  if (!mpi && !has(settings.keys, "smp")) {
    throw usage_error(
        "psrun cannot follow SM_DISTRIBUTED_CONFIG, which is neither Torchrun's nor MPI's; drop "
        "`distributed`, and give psrun --framework");
  }
  return {.setting = "SM_DISTRIBUTED_CONFIG",
          .framework = mpi ? "mpi" : "torch",
          .by_device = true,
          .per_host = settings["process_count_per_node"],
          .mpirun_options = split_command(join(settings["mpi_additional_options"].texts(), " "),
                                          "mpi_additional_options", "")};
}

/// SageMaker's launcher stands between it and psrun, and may have started psrun for each device.
void refuse_several_psruns(const Distribution& distribution, const Environment& environment) {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"}) {
    if (parse_integer(value_or(environment, name)).value_or(1) <= 1) continue;
    throw usage_error(cat("because of ", distribution.setting, ", SageMaker has started ",
                          environment.at(name), " psruns on this host, but one starts all roles; ",
                          "drop that setting, and set the hyperparameters psrun_framework and ",
                          "psrun_workers_per_node"));
  }
}

Environment variables_from(const Strings& options) {
  Environment variables;
  for (std::size_t i = 0; i < options.size(); ++i) {
    const std::string& option = options[i];
    const std::string name = option.substr(std::min(option.find_first_not_of('-'), option.size()));
    const std::size_t left = options.size() - i - 1;
    if (name == "x" && left >= 1) {
      // Roles inherit a variable that is only named.
      const std::string& assignment = options[++i];
      const std::size_t equals = assignment.find('=');
      if (equals != std::string::npos)
        variables[assignment.substr(0, equals)] = assignment.substr(equals + 1);
    } else if (name == "mca" && left >= 2) {
      variables["OMPI_MCA_" + options[i + 1]] = options[i + 2];
      i += 2;
    } else if (name == "NCCL_DEBUG" && left >= 1) {
      variables[name] = options[++i];
    } else if (!has({"v", "verbose", "tag-output", "allow-run-as-root", "oversubscribe"}, name)) {
      throw usage_error(cat("psrun cannot follow the MPI option '", printable(option, 80),
                            "'; it takes -x NAME=VALUE and -mca NAME VALUE. Remove it"));
    }
  }
  return variables;
}

/// Empty if they are all of the job's groups.
Strings chosen_groups(const Config& config) {
  const Value named = config.hyperparameter("sagemaker_distribution_instance_groups");
  const Strings chosen = named.is(Value::Kind::kString) ? Strings{named.text} : named.texts();
  const auto is_chosen = [&](const auto& group) { return has(chosen, group.first); };
  return std::ranges::all_of(config.groups(), is_chosen) ? Strings() : chosen;
}

/// All hosts must come to the same answer, so hosts of several types go by the types' names.
bool has_devices(const Config& config, const PlatformQuery& query, const Strings& chosen) {
  const std::vector<Value>& groups = config.resources["instance_groups"].items;
  if (groups.size() <= 1) return query.gpus > 0;
  return std::ranges::all_of(groups, [&](const Value& group) {
    const std::string& type = group["instance_type"].text;
    return (!chosen.empty() && !has(chosen, group["instance_group_name"].text)) ||
           type.starts_with("ml.p") || type.starts_with("ml.g") || type.starts_with("ml.trn");
  });
}

/// As under the toolkit, each host outside the chosen groups runs the program once, with no rank.
void add_auxiliary_role(JobSpec& spec) {
  RoleSpec role = make_role("auxiliary");
  role.count = {1, Count::Per::kNode};
  role.awaited = role.picks_devices = true;
  const std::vector<int>& taken = spec.find_role(kTrainerRole)->nodes;
  for (int rank = 0; rank < spec.cluster.node_count; ++rank) {
    if (!std::ranges::binary_search(taken, rank)) role.nodes.push_back(rank);
  }
  if (!taken.empty() && !role.nodes.empty()) spec.roles.push_back(role);
}

/// Without the runner, a rank that raises would wait in MPI_Finalize for peers that wait for it.
void follow_mpi_mode(Platform& platform) {
  platform.python_runner = "mpi4py";
  platform.variables = [others = platform.variables](const Plan& plan, int rank,
                                                     const Machine& machine) {
    Environment all = others(plan, rank, machine);
    // As the PyTorch image sets them.
    all.insert({{"MASTER_ADDR", plan.roster.front().address}, {"MASTER_PORT", "7777"}});
    return all;
  };
}

FlagValues counts_for(const Distribution& distribution, bool devices) {
  if (distribution.total.truthy()) return {{"worker_num", str(distribution.total)}};
  if (distribution.per_host.truthy()) return {{"workers_per_node", str(distribution.per_host)}};
  if (distribution.by_device && devices) return {{"workers_per_node", "gpu"}};
  return {};
}

}  // namespace

void follow_distribution(const Config& config, const PlatformQuery& query, Platform& platform) {
  const Environment& environment = query.environment;
  const Distribution wanted =
      config.model_trainer ? of_model_trainer(environment) : of_estimator(config, environment);
  if (wanted.setting.empty()) return;
  if (in_script_mode(environment)) refuse_several_psruns(wanted, environment);
  const std::string own = lower(query.flags.text("framework", wanted.framework));
  if (!wanted.framework.empty() && own != wanted.framework) {
    return query.warn(cat(wanted.setting, " stands for --framework ", wanted.framework,
                          ", but psrun was given ", own, ", which it follows; drop one of them"));
  }
  if (own.empty()) {
    query.warn(cat(wanted.setting, " does not say whose servers; for TensorFlow or MXNet, set the ",
                   "hyperparameter psrun_framework to tensorflow or dmlc"));
  } else {
    platform.defaults["framework"] = own;
  }
  if (own == "mpi") follow_mpi_mode(platform);
  if (wanted.without_servers && !query.flags.boolean("builtin_servers"))
    platform.defaults["server_num"] = "0";

  const bool user_places = query.flags.has("worker_nodes") || query.flags.has("server_nodes");
  const Strings groups = chosen_groups(config);
  const bool keeps_to_groups = !groups.empty() && !user_places;
  if (keeps_to_groups) platform.defaults["worker_nodes"] = join(groups, ",");
  const bool auxiliary = keeps_to_groups && !wanted.framework.empty();
  if (auxiliary) platform.defaults["server_nodes"] = join(groups, ",");

  const bool user_counts = counts_trainers(query.flags) || query.flags.has("gpus");
  if (!user_counts) platform.defaults.merge(counts_for(wanted, has_devices(config, query, groups)));
  platform.adjust = [=, variables = variables_from(wanted.mpirun_options)](
                        const Settings& settings, const Machine&, JobSpec& spec) {
    spec.variables.insert(variables.begin(), variables.end());
    // Such programs pick their device by their local rank, so they must see all.
    if (!user_counts && !settings.has("gpus")) spec.find_role(kTrainerRole)->gpus.reset();
    if (auxiliary) add_auxiliary_role(spec);
  };
}

}  // namespace psrun::sagemaker

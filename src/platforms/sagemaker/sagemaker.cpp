// Amazon SageMaker training jobs.

#include <algorithm>

#include "base/files.hpp"
#include "base/names.hpp"
#include "planner/frameworks/framework.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/distribution.hpp"
#include "platforms/sagemaker/entry.hpp"
#include "platforms/sagemaker/failure_file.hpp"
#include "platforms/sagemaker/hyperparameters.hpp"
#include "platforms/sagemaker/rehearsal.hpp"
#include "platforms/sagemaker/variables.hpp"

namespace psrun::sagemaker {
namespace {

/// Twice this, for trainers and then servers, fits into the 120 s that SageMaker allows.
constexpr Duration kGrace = 55s;

/// Empty if there is no SageMaker tree here, only its variables.
std::string output_folder(const Environment& environment) {
  const std::string base = base_folder(environment);
  return value_or(environment, "SM_OUTPUT_DIR", exists(base) ? base + "/output" : "");
}

std::string named_interface(const Config& config) {
  return config.resources["network_interface_name"].text_or("");
}

void add_hosts(const Config& config, const PlatformQuery& query, Platform& platform) {
  platform.groups = config.groups();
  if (query.flags.has("cluster_node_ips") || names_leader(query)) return;
  const Strings hosts = config.hosts();
  platform.defaults["cluster_node_ips"] = join(hosts, ",");
  platform.defaults["node_ip"] = config.current_host();
  if (hosts.size() == 1) {
    if (!is_numeric_address(hosts[0])) platform.addresses[hosts[0]] = "127.0.0.1";
  } else if (!has({"", "lo"}, named_interface(config))) {
    platform.defaults["interface"] = named_interface(config);
    // A host's own name may resolve to an address that only it can reach.
    for (const auto& [name, address] : list_interfaces()) {
      if (name == named_interface(config))
        platform.addresses.emplace(config.current_host(), address);
    }
  }
}

void add_defaults(const Config& config, const PlatformQuery& query, Platform& platform) {
  const Environment& environment = query.environment;
  platform.defaults["join_timeout"] = "15m";
  const std::string job = value_or(environment, "TRAINING_JOB_NAME",
                                   config.hyperparameter("sagemaker_job_name").text_or(""));
  if (!job.empty()) platform.defaults["job_id"] = job;
  // Reports name the logs, and are read outside a rehearsal.
  const std::string output =
      config.tree.empty() ? output_folder(environment) : config.tree + "/output";
  const std::string data =
      value_or(environment, "SM_OUTPUT_DATA_DIR", output.empty() ? "" : output + "/data");
  // SageMaker merges this folder of all hosts into one archive.
  if (!data.empty()) platform.defaults["log_dir"] = cat(data, "/logs/", config.current_host());
}

/// Leaves in `flags` only the psrun_* hyperparameters that are ordinary flags.
std::string take_program(FlagValues& flags, const PlatformQuery& query) {
  for (const std::string name : {"platform", "local_nodes", "hostfile", "config", "dry_run"}) {
    if (!flags.contains(name) || (name == "config" && !query.flags.has(name))) continue;
    throw usage_error(cat("psrun_", name, " cannot be a hyperparameter, since --", name,
                          " is read ",
                          "before them; put the flag into the image's ENTRYPOINT or entry script"));
  }
  const auto program = flags.extract("program");
  return program ? program.mapped() : "";
}

Strings hosts_without_trainer(const JobSpec& spec) {
  // Other hosts' devices are unknown here, so a trainer for each device counts as one.
  const Machine any_host{.gpus = {"0"}};
  Strings idle;
  for (int rank = 0; rank < spec.cluster.node_count; ++rank) {
    const auto trains_here = [&](const RoleSpec& role) {
      return role.awaited && count_on_node(spec, role, spec.cluster.position(rank), any_host) > 0;
    };
    if (std::ranges::any_of(spec.roles, trains_here)) continue;
    idle.push_back(spec.cluster.hosts.empty() ? cat("node ", rank) : spec.cluster.hosts[rank]);
  }
  return idle;
}

void refuse_unused_shards(const Value& channels, const JobSpec& spec) {
  for (const std::string& name : channels.keys) {
    if (channels[name]["S3DistributionType"].text != "ShardedByS3Key") continue;
    const Strings idle = hosts_without_trainer(spec);
    if (idle.empty()) return;
    throw usage_error(cat("the channel ", printable(name, 80),
                          " is ShardedByS3Key, but no trainer ", "runs on ", abridged(idle),
                          ", so the data sent there would go unused. ",
                          "Make the channel FullyReplicated, give every host a trainer, or accept ",
                          "the loss with --allow_unused_shards"));
  }
}

Environment cluster_variables(const Plan& plan, int rank, const Machine& machine,
                              const std::string& interface) {
  Environment variables = {{"NODE_INDEX", cat(rank)},
                           {"SM_MASTER", plan.roster.front().name},
                           {"SM_MASTER_ADDR", plan.roster.front().address}};
  if (interface.empty()) return variables;
  variables.merge(interface_variables(machine, interface));
  variables["DMLC_INTERFACE"] = interface;
  return variables;
}

void add_variables(const Config& config, const PlatformQuery& query, Platform& platform) {
  Environment fixed = toolkit_variables(config, query);
  fixed.merge(efa_variables("/sys/class/infiniband", fixed["SM_CURRENT_INSTANCE_TYPE"]));
  if (!config.checkpoints.empty()) fixed["PSRUN_CHECKPOINT_DIR"] = config.checkpoints;
  const std::string interface = query.flags.text("interface", named_interface(config));
  platform.variables = [=](const Plan& plan, int rank, const Machine& machine) {
    Environment all =
        cluster_variables(plan, rank, machine, interface.empty() ? machine.interface : interface);
    all.insert(fixed.begin(), fixed.end());
    return all;
  };
}

Platform describe_host(const Config& config, PlatformQuery query) {
  Platform platform{.name = "sagemaker",
                    .overrides = psrun_flags(config),
                    .override_origin = "the hyperparameter psrun_",
                    .run_bit_optional = true,
                    .grace_after_request = kGrace,
                    .plain_console = true};
  const std::string named = take_program(platform.overrides, query);
  for (const auto& [name, value] : platform.overrides)
    query.flags.set(name, value, Settings::Source::kPlatformOverride,
                    platform.override_origin + name);
  const Entry entry = choose_entry(config, query, named);
  platform.program = entry.program;
  if (entry.guessed && query.flags.has("config")) platform.program->swap(platform.fallback_program);
  platform.working_dir = entry.folder;
  // SageMaker itself sets no SM_* variable, so something in between has.
  platform.stop_with_parent =
      in_script_mode(query.environment) || query.environment.contains("SM_HOSTS");

  const Config trial = with_trial_folder(config, query.environment);
  if (!query.flags.boolean("no_hyperparameters")) platform.extra_arguments = role_arguments(trial);
  if (!query.flags.boolean("allow_unused_shards")) {
    platform.check = [channels = config.channels](const JobSpec& spec) {
      refuse_unused_shards(channels, spec);
    };
  }
  add_hosts(config, query, platform);
  add_defaults(config, query, platform);
  add_variables(trial, query, platform);
  // Every host would say the same, and a rehearsal shows them all.
  if (query.flags.has("local_nodes") && config.current_host() != config.hosts().front())
    query.warn = [](auto&) {};
  follow_distribution(config, query, platform);
  return platform;
}

Platform describe_any_host(PlatformQuery query) {
  if (!query.flags.has("local_nodes")) {
    warn_of_deaf_first_process(
        query, under_model_trainer(query.environment)
                   ? "start psrun with SourceCode(command=\"exec psrun ...\")"
                   : "write ENTRYPOINT as a list, and start psrun with `exec` in a script");
    return describe_host(read_config(query.environment), query);
  }
  const std::optional<Strings> gpus = fake_gpus(query);
  if (gpus) query.gpus = static_cast<int>(gpus->size());
  Platform platform = describe_host(rehearsed_host(query), query);
  platform.addresses = rehearsal_addresses(query);
  platform.gpus = gpus;
  // With the flag, the logs themselves are where psctl is told to look.
  if (!query.flags.has("log_dir") && !platform.overrides.contains("log_dir"))
    platform.log_links = absolute_path(Output().log_dir);
  return platform;
}

Platform describe(const PlatformQuery& query) {
  enter_rehearsed_host(query);
  const std::string output = output_folder(query.environment);
  if (output.empty() || query.flags.boolean("dry_run")) return describe_any_host(query);
  const std::string failure = output + "/failure";
  try {
    Platform platform = describe_any_host(query);
    platform.failure_note = [failure] { return script_note(failure); };
    platform.on_failure = std::bind_front(write_failure, failure);
    return platform;
  } catch (const Error& error) {
    write_failure(failure, cause_of(error), "");
    throw;
  }
}

}  // namespace
}  // namespace psrun::sagemaker

namespace psrun {

PlatformKind sagemaker_platform() {
  return {
      .name = "sagemaker",
      // clang-format off
      .flags = {
        {"no_hyperparameters", {}, "do not pass hyperparameters as arguments"},
        {"allow_unused_shards", {}, "let a ShardedByS3Key channel reach hosts without a trainer"},
        {"hyperparameter", flag::repeated("NAME=VALUE"), "a hyperparameter", {}, Flag::kRehearsalOnly},
        {"channel", flag::repeated("NAME=FOLDER"), "a channel", {}, Flag::kRehearsalOnly},
        {"sharded_channel", flag::repeated("NAME=FOLDER"), "a channel whose files are dealt to the hosts", {}, Flag::kRehearsalOnly},
        {"instance_group", flag::repeated("NAME=COUNT"), "a group of the next COUNT hosts", {}, Flag::kRehearsalOnly},
        {"fake_gpus", {"N"}, "pretend that each host has N GPUs", {}, Flag::kRehearsalOnly},
        {"interrupt_after", {"TIME|checkpoint"}, "a spot interruption, and then the resume", {}, Flag::kRehearsalOnly},
        {"interrupt_notice", {"TIME"}, "from its SIGTERM to its SIGKILL (default 120)", {}, Flag::kRehearsalOnly},
        {"no_opt_ml", {}, "do not show each host's tree as /opt/ml", {}, Flag::kRehearsalOnly},
      },
      // clang-format on
      .present = [](const auto& query) { return sagemaker::has_config(query.environment); },
      .describe = sagemaker::describe,
      .rehearse = sagemaker::rehearse,
  };
}

}  // namespace psrun

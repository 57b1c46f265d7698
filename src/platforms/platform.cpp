#include "platforms/platform.hpp"

#include "platforms/kubernetes.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/rehearsal.hpp"
#include "platforms/sagemaker/sagemaker.hpp"
#include "platforms/slurm/slurm.hpp"
#include "platforms/ssh/ssh.hpp"

namespace psrun {
namespace {

struct Row {
  std::string name;
  bool (*present)(const PlatformQuery&);
  Platform (*describe)(const PlatformQuery&);

  /// Where psrun must start its nodes through the platform, this does so and never returns.
  void (*relaunch)(const PlatformQuery&) = nullptr;

  /// Plays the platform's part under --local_nodes.
  Fanout (*rehearse)(const PlatformQuery&, const std::function<int()>&) = nullptr;
};

/// In the order in which they are tried.
const std::vector<Row>& table() {
  static const std::vector<Row> kRows = {
      {"sagemaker", sagemaker::present, sagemaker::describe, nullptr, sagemaker::rehearse},
      {"slurm", slurm::present, slurm::describe, slurm::enter_step},
      {"kubernetes", kubernetes::present, kubernetes::describe},
  };
  return kRows;
}

Strings platform_names() {
  Strings names = {"auto", "none"};
  for (const Row& row : table()) names.push_back(row.name);
  return names;
}

/// Null if there is none.
const Row* chosen_row(const PlatformQuery& query) {
  const std::string wanted = lower(value_or(query.flags, "platform", "auto"));
  if (!has(platform_names(), wanted)) {
    throw usage_error(cat("--platform is one of ", join(platform_names(), ", "), ", not '",
                          printable(wanted, 80), "'.", suggestion(wanted, platform_names())));
  }
  // A role that runs psrun inherits the signs of a platform, but is not one of its nodes.
  const bool searching = wanted == "auto" && !query.environment.contains("PSRUN_NAME") &&
                         !query.flags.contains("local_nodes") && !query.flags.contains("hostfile");
  for (const Row& row : table()) {
    if (wanted == row.name || (searching && row.present(query))) return &row;
  }
  return nullptr;
}

void refuse_contradictions(const PlatformQuery& query, const Row* row) {
  const auto given = [&](const char* flag) { return query.flags.contains(flag); };
  const bool local = given("local_nodes");
  if (given("hostfile") && (local || row != nullptr)) {
    throw usage_error(cat("--hostfile and ", local ? "--local_nodes" : "--platform " + row->name,
                          " both say where the job's nodes are; drop one of them"));
  }
  if (local && row != nullptr && row->rehearse == nullptr) {
    throw usage_error(cat("--local_nodes cannot rehearse ", row->name, "; drop --platform"));
  }
  if (given("ssh") && !given("hostfile")) throw usage_error("--ssh needs --hostfile FILE");
  for (const char* flag : {"hyperparameter", "channel", "sharded_channel", "instance_group"}) {
    if (values_of(query, flag).empty() || (local && row != nullptr)) continue;
    throw usage_error(
        cat("--", flag, " is for a rehearsal; add --local_nodes N --platform sagemaker"));
  }
}

/// For --dry_run: the first node of the fan-out that would be started.
Platform imagine_fanout(const PlatformQuery& query) {
  Platform platform;
  if (query.flags.contains("hostfile")) {
    platform.defaults = ssh::cluster_flags(query);
  } else if (query.flags.contains("local_nodes")) {
    platform.defaults = {{"cluster_node_ips", join(local_addresses(query), ",")}};
  } else {
    return platform;
  }
  platform.defaults["node_ip"] = split(platform.defaults["cluster_node_ips"], ',').front();
  return platform;
}

}  // namespace

Platform detect_platform(const PlatformQuery& query) {
  const Row* row = chosen_row(query);
  refuse_contradictions(query, row);
  if (row != nullptr) return row->describe(query);
  return is_on(query, "fleet_node") ? Platform() : imagine_fanout(query);
}

std::vector<Flag> platform_flags() {
  return {
      {"platform", "NAME", cat("One of ", join(platform_names(), ", "), ". Default: auto.")},
      {"local_nodes", "N", "Rehearse N nodes on this machine, on 127.0.0.x."},
      {"hostfile", "FILE", "Start a node on each host in FILE, through ssh."},
      {"ssh", "COMMAND", "What --hostfile runs in place of `ssh`."},
      {"termination_log", "FILE", "Kubernetes: the container's terminationMessagePath."},
      {"no_hyperparameters", "", "SageMaker: do not pass hyperparameters as arguments."},
      {"allow_unused_shards", "",
       "SageMaker: let a ShardedByS3Key channel reach hosts without a trainer."},
      {"hyperparameter", "NAME=VALUE", "SageMaker rehearsal: a hyperparameter.", {}, true},
      {"channel", "NAME=FOLDER", "SageMaker rehearsal: a channel.", {}, true},
      {"sharded_channel",
       "NAME=FOLDER",
       "SageMaker rehearsal: a channel whose files are dealt to the hosts.",
       {},
       true},
      {"instance_group",
       "NAME=COUNT",
       "SageMaker rehearsal: a group of the next COUNT hosts.",
       {},
       true},
  };
}

std::optional<Fanout> plan_fanout(const PlatformQuery& query,
                                  const std::function<int()>& free_port) {
  const Row* row = chosen_row(query);
  refuse_contradictions(query, row);
  if (query.flags.contains("hostfile")) return ssh::fanout(query, free_port);
  if (query.flags.contains("local_nodes")) {
    return row != nullptr ? row->rehearse(query, free_port) : local_fanout(query, free_port);
  }
  if (row != nullptr && row->relaunch != nullptr) row->relaunch(query);
  return std::nullopt;
}

}  // namespace psrun

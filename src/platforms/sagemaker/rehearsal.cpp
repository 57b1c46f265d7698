#include "platforms/sagemaker/rehearsal.hpp"

#include <algorithm>
#include <memory>

#include "base/files.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/opt_ml.hpp"
#include "platforms/sagemaker/rehearsal_files.hpp"

namespace psrun::sagemaker {
namespace {

constexpr const char* kTreeVariable = "PSRUN_REHEARSAL_TREE";
constexpr Duration kSpotNotice = 120s;
constexpr int kMaxFakeGpus = 64;

struct Setting {
  std::string name;
  std::string value;
};

struct Channel {
  std::string name;
  std::string source;
  bool sharded = false;
};

std::vector<Setting> settings(const PlatformQuery& query, const std::string& flag) {
  std::vector<Setting> result;
  for (const std::string& text : query.flags.all(flag)) {
    const std::size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw usage_error(cat("--", flag, " takes NAME=VALUE, not '", printable(text, 80), "'"));
    }
    result.push_back({text.substr(0, equals), text.substr(equals + 1)});
  }
  return result;
}

std::vector<Channel> channels(const PlatformQuery& query) {
  std::vector<Channel> result;
  for (const std::string flag : {"channel", "sharded_channel"}) {
    for (const auto& [name, path] : settings(query, flag)) {
      const std::string what = cat("--", flag, " ", printable(name, 80), ": ");
      if (!is_host_name(name) || name.starts_with('.')) {
        throw usage_error(what + "a channel's name is made of letters, digits, '.', '-' and '_'");
      }
      if (std::ranges::count(result, name, &Channel::name) > 0) {
        throw usage_error(what + "this channel is given twice");
      }
      if (!exists(path)) throw usage_error(cat(what, "there is no folder ", shell_quote(path)));
      result.push_back({name, absolute_path(path), flag != "channel"});
    }
  }
  return result;
}

Strings host_names(const PlatformQuery& query) {
  Strings names = local_addresses(query);
  for (int number = 1; std::string & name : names) name = cat("algo-", number++);
  return names;
}

/// Groups take their hosts in order.
Value instance_groups(const PlatformQuery& query, const Strings& hosts) {
  std::vector<Setting> sizes = settings(query, "instance_group");
  if (sizes.empty()) sizes = {{"homogeneousCluster", cat(hosts.size())}};
  const auto bad_sizes = [&] {
    return usage_error(cat("--instance_group takes NAME=COUNT, with counts that add up to the ",
                           hosts.size(), " of --local_nodes"));
  };
  Value groups = Value::list();
  auto next = hosts.begin();
  for (const auto& [name, size] : sizes) {
    const std::int64_t count = parse_integer(size).value_or(0);
    if (count < 1 || count > hosts.end() - next) throw bad_sizes();
    groups.items.push_back(Value::dict()
                               .set("instance_group_name", Value::string(name))
                               .set("instance_type", Value::string("local"))
                               .set("hosts", Value::list(Strings(next, next + count))));
    next += count;
  }
  if (next != hosts.end()) throw bad_sizes();
  return groups;
}

Config host_config(const PlatformQuery& query, const std::string& root, const std::string& host) {
  const Strings hosts = host_names(query);
  Config config{.model_trainer = under_model_trainer(query.environment),
                .tree = cat(root, "/", host)};
  config.resources.set("hosts", Value::list(hosts));
  config.resources.set("hosts", Value::list(config.hosts()))
      .set("current_host", Value::string(host))
      .set("current_instance_type", Value::string("local"))
      .set("network_interface_name", Value::string("lo"));
  const Value groups = instance_groups(query, hosts);
  config.resources.set("instance_groups", groups);
  for (const Value& group : groups.items) {
    if (!has(group["hosts"].texts(), host)) continue;
    config.resources.set("current_group_name", group["instance_group_name"]);
  }
  for (const auto& [name, value] : settings(query, "hyperparameter")) {
    config.hyperparameters.set(name, Value::string(value));
  }
  for (const Channel& channel : channels(query)) {
    const char* distribution = channel.sharded ? "ShardedByS3Key" : "FullyReplicated";
    config.channels.set(channel.name, Value::dict()
                                          .set("TrainingInputMode", Value::string("File"))
                                          .set("S3DistributionType", Value::string(distribution))
                                          .set("RecordWrapperType", Value::string("None")));
  }
  return config;
}

std::string rehearsals_folder(const PlatformQuery& query) {
  return query.flags.text("log_dir", "logs") + "/sagemaker";
}

void lay_out(const PlatformQuery& query, const Config& config, Share share) {
  write_config(config);
  make_output_folders(config.tree);
  for (const Channel& channel : channels(query)) {
    link_channel(channel.source, cat(config.tree, "/input/data/", channel.name),
                 channel.sharded ? share : Share());
  }
}

bool shows_opt_ml(const PlatformQuery& query) {
  if (query.flags.boolean("no_opt_ml")) return false;
  // A script counts, but not `--model_dir /opt/ml/model`.
  Strings needed = query.program;
  std::erase_if(needed, std::not_fn(is_regular_file));
  needed.insert(needed.end(), {".", own_executable(), parent_folder(rehearsals_folder(query)),
                               query.flags.text("config", ".")});
  for (const Channel& channel : channels(query)) needed.push_back(channel.source);
  const std::string obstacle = obstacle_to_opt_ml(needed);
  if (!obstacle.empty()) {
    query.warn(cat("this rehearsal has no /opt/ml (", obstacle, "), so roles must take their ",
                   "paths from SM_MODEL_DIR and the like; --no_opt_ml accepts this"));
  }
  return obstacle.empty();
}

/// What stays the same when a job is resumed.
struct Job {
  PlatformQuery query;
  Strings hosts;
  Strings arguments;
  bool at_opt_ml = false;
  std::string name = "rehearsal-" + random_hex(8);
};

Fanout fresh_hosts(const Job& job, const std::string& root) {
  Fanout fanout;
  for (std::size_t rank = 0; rank < job.hosts.size(); ++rank) {
    const Config config = host_config(job.query, absolute_path(root), job.hosts[rank]);
    lay_out(job.query, config, {rank, job.hosts.size()});
    fanout.nodes.push_back(local_node(job.hosts[rank], job.arguments));
    fanout.nodes.back().variables = {{"SAGEMAKER_BASE_DIR", job.at_opt_ml ? kOptMl : config.tree},
                                     {kTreeVariable, config.tree},
                                     {"TRAINING_JOB_NAME", job.name}};
  }
  if (job.at_opt_ml) fanout.prologue = cat("each host's /opt/ml is ", shell_quote(root), "/HOST");
  fanout.epilogue = std::bind_front(collect_results, root, job.hosts);
  return fanout;
}

/// In a folder of its own, so that the paths in the interrupted job's reports stay true.
Fanout resume(const Job& job, const std::string& interrupted) {
  const std::string root = make_run_folder(rehearsals_folder(job.query));
  Fanout fanout = fresh_hosts(job, root);
  const Strings files = restore_checkpoints(interrupted, root, job.hosts, job.query.warn);
  fanout.prologue = cat("resuming on fresh hosts in ", shell_quote(root), ", with ",
                        files.empty() ? "no checkpoint" : printable(abridged(files)));
  return fanout;
}

/// Empty for `checkpoint`, and without the flag.
std::optional<Duration> time_to_interruption(const Settings& flags) {
  if (flags.has("interrupt_notice") && !flags.has("interrupt_after"))
    throw flags.error("interrupt_notice", "needs --interrupt_after TIME");
  const std::string when = flags.text("interrupt_after", "checkpoint");
  if (when != "checkpoint" && !parse_duration(when))
    throw flags.expected("interrupt_after", "a time such as 30 or 5m, or the word checkpoint");
  return parse_duration(when);
}

Duration notice(const Settings& flags) {
  return flags.has("interrupt_notice") ? flags.duration("interrupt_notice") : kSpotNotice;
}

void add_interruption(const Job& job, const std::string& root, Fanout& fanout) {
  const std::optional<Duration> wait = time_to_interruption(job.query.flags);
  const auto came = std::make_shared<bool>();
  fanout.interruption = {.due =
                             [=, start = monotonic_now()] {
                               return *came = wait ? monotonic_now() >= after(start, *wait)
                                                   : has_checkpoint(root, job.hosts);
                             },
                         .notice = notice(job.query.flags),
                         .resume = [=] { return resume(job, root); }};
  fanout.epilogue = [came, results = fanout.epilogue](int status) {
    return cat(*came ? "" : "The job ended before --interrupt_after, so nothing was resumed.\n",
               results(status));
  };
}

/// Also refuses every bad flag, before anything is written.
Config imagine_first_host(const PlatformQuery& query) {
  fake_gpus(query);
  time_to_interruption(query.flags);
  notice(query.flags);
  Config config =
      host_config(query, absolute_path(next_run_folder(rehearsals_folder(query))), "algo-1");
  config.base = shows_opt_ml(query) ? kOptMl : config.tree;
  return config;
}

}  // namespace

void enter_rehearsed_host(const PlatformQuery& query) {
  if (!query.flags.boolean(kFanoutNodeFlag) || base_folder(query.environment) != kOptMl) return;
  const std::string tree = value_or(query.environment, kTreeVariable);
  if (tree.empty()) return;
  mount_as_opt_ml(tree);
  // ChainerMN and NCCL tell hosts apart by their names.
  take_host_name(base_name(tree), rehearsal_addresses(query), tree + "/input/config/hosts");
}

Config rehearsed_host(const PlatformQuery& query) {
  if (!query.flags.boolean(kFanoutNodeFlag)) return imagine_first_host(query);
  Config config = read_config(query.environment);
  config.tree = value_or(query.environment, kTreeVariable);
  return config;
}

std::optional<Strings> fake_gpus(const PlatformQuery& query) {
  if (!query.flags.has("fake_gpus")) return std::nullopt;
  Strings gpus(query.flags.integer("fake_gpus", 0, kMaxFakeGpus));
  for (int number = 0; std::string & gpu : gpus) gpu = cat(number++);
  return gpus;
}

std::map<std::string, std::string> rehearsal_addresses(const PlatformQuery& query) {
  const Strings names = host_names(query);
  const Strings addresses = local_addresses(query);
  std::map<std::string, std::string> result;
  for (std::size_t i = 0; i < names.size(); ++i) result[names[i]] = addresses[i];
  return result;
}

Fanout rehearse(const PlatformQuery& query, const std::function<int()>& free_port) {
  const Config first = imagine_first_host(query);
  const FlagValues flags = {{"control_port", local_control_port(query, free_port)}};
  const Job job{query, first.hosts(), node_arguments(query, flags), first.base == kOptMl};
  const std::string root = make_run_folder(rehearsals_folder(query));
  Fanout fanout = fresh_hosts(job, root);
  if (query.flags.has("interrupt_after")) add_interruption(job, root, fanout);
  return fanout;
}

}  // namespace psrun::sagemaker

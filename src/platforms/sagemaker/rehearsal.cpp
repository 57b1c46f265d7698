#include "platforms/sagemaker/rehearsal.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/sagemaker/rehearsal_files.hpp"

namespace psrun::sagemaker {
namespace {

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
  Config config{.base = cat(root, "/", host),
                .model_trainer = under_model_trainer(query.environment)};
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
  make_output_folders(config.base);
  for (const Channel& channel : channels(query)) {
    link_channel(channel.source, cat(config.base, "/input/data/", channel.name),
                 channel.sharded ? share : Share());
  }
}

}  // namespace

Config imagine_first_host(const PlatformQuery& query) {
  return host_config(query, absolute_path(next_run_folder(rehearsals_folder(query))), "algo-1");
}

std::map<std::string, std::string> rehearsal_addresses(const PlatformQuery& query) {
  const Strings names = host_names(query);
  const Strings addresses = local_addresses(query);
  std::map<std::string, std::string> result;
  for (std::size_t i = 0; i < names.size(); ++i) result[names[i]] = addresses[i];
  return result;
}

Fanout rehearse(const PlatformQuery& query, const std::function<int()>& free_port) {
  const Strings hosts = imagine_first_host(query).hosts();
  const FlagValues flags = {{"control_port", local_control_port(query, free_port)}};
  const std::string root = make_run_folder(rehearsals_folder(query));
  const std::string job = "rehearsal-" + random_hex(8);
  Fanout fanout;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    const Config config = host_config(query, absolute_path(root), hosts[rank]);
    lay_out(query, config, {rank, hosts.size()});
    fanout.nodes.push_back(local_node(hosts[rank], node_arguments(query, flags)));
    fanout.nodes.back().variables = {{"SAGEMAKER_BASE_DIR", config.base},
                                     {"TRAINING_JOB_NAME", job}};
  }
  fanout.epilogue = [root, hosts](int status) { return collect_results(root, hosts, status); };
  return fanout;
}

}  // namespace psrun::sagemaker

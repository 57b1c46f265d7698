#include "platforms/platform.hpp"

#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"

namespace psrun {
namespace {

struct Row {
  std::string name;
  bool (*present)(const PlatformQuery&);
  Platform (*describe)(const PlatformQuery&);
};

const std::vector<Row>& table() {
  static const std::vector<Row> kRows = {};
  return kRows;
}

Strings platform_names() {
  Strings names = {"auto", "none"};
  for (const Row& row : table()) names.push_back(row.name);
  return names;
}

std::string wanted_platform(const PlatformQuery& query) {
  std::string name = lower(value_or(query.flags, "platform", "auto"));
  if (!has(platform_names(), name)) {
    throw usage_error(cat("--platform is one of ", join(platform_names(), ", "), ", not '",
                          printable(name, 80), "'.", suggestion(name, platform_names())));
  }
  return name;
}

}  // namespace

Platform detect_platform(const PlatformQuery& query) {
  const std::string wanted = wanted_platform(query);
  if (query.flags.contains("local_nodes") && !is_on(query, "fleet_node")) {
    const Strings addresses = local_addresses(query);
    return {.defaults = {{"cluster_node_ips", join(addresses, ",")}, {"node_ip", addresses[0]}}};
  }
  for (const Row& row : table()) {
    if (wanted == row.name || (wanted == "auto" && row.present(query))) return row.describe(query);
  }
  return {};
}

std::vector<Flag> platform_flags() {
  return {
      {"platform", "NAME", cat("One of ", join(platform_names(), ", "), ". Default: auto.")},
      {"local_nodes", "N", "Rehearse N nodes on this machine, on 127.0.0.x."},
  };
}

std::optional<Fleet> plan_fleet(const PlatformQuery& query, const std::function<int()>& free_port) {
  wanted_platform(query);
  if (query.flags.contains("local_nodes")) return local_fleet(query, free_port);
  return std::nullopt;
}

}  // namespace psrun

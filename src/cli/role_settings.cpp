#include "cli/role_settings.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "cli/cluster_settings.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr int kDefaultCount = 2;

Count per_node_count(const Settings& settings, const std::string& name, const RoleSpec& role,
                     const Machine& machine) {
  const std::string value = lower(trim(*settings.text(name)));
  if (!role.serves) {
    if (value == "gpu" || (value == "auto" && !machine.gpus.empty())) return {1, Count::Per::kGpu};
    if (value == "cpu" || value == "auto") return {1, Count::Per::kCpu};
  }
  return {*settings.integer(name, role.name == kTrainerRole ? 1 : 0, kMaxProcessesPerNode),
          Count::Per::kNode};
}

/// Leaves the count as it is when none is given.
void read_count(const Settings& settings, const Machine& machine, RoleSpec& role) {
  const bool trainer = role.name == kTrainerRole;
  const std::string total = role_setting(role.name, "count");
  Strings ways = {total, role_setting(role.name, "per_node")};
  if (trainer) ways.emplace_back("trainer_num");
  const std::string way = settings.strongest(ways);
  if (way.empty()) return;
  // As in Paddle.
  const bool per_node = way != total || (role.name == kServerRole && settings.has("trainer_num"));
  role.count = per_node ? per_node_count(settings, way, role, machine)
                        : Count{*settings.integer(way, trainer ? 1 : 0, kMaxProcesses)};
  if (!role.endpoints.empty() && !per_node && role.count.number != std::ssize(role.endpoints)) {
    throw settings.error(
        way, cat("it differs from the ", counted(std::ssize(role.endpoints), "endpoint"),
                 " given; drop it, or make them agree"));
  }
}

std::vector<int> read_nodes(const Settings& settings, const std::string& name,
                            const ClusterSpec& cluster, const Platform& platform) {
  std::set<int> ranks;
  for (const std::string& entry : settings.list(name)) {
    if (entry == "all" && !platform.groups.contains(entry)) return {};
    const auto group = platform.groups.find(entry);
    for (const std::string& host :
         group == platform.groups.end() ? Strings{entry} : group->second) {
      const auto listed = std::ranges::find(cluster.hosts, host);
      const std::int64_t rank = listed != cluster.hosts.end() ? listed - cluster.hosts.begin()
                                                              : parse_integer(host).value_or(-1);
      if (rank < 0 || rank >= cluster.node_count) {
        Strings known = cluster.hosts;
        for (const auto& each : platform.groups) known.insert(known.begin(), each.first);
        throw settings.error(
            name,
            cat("'", printable(host, 80), "' is not a node of this job; give ranks from 0 to ",
                cluster.node_count - 1, known.empty() ? "" : ", or ", abridged(known)));
      }
      ranks.insert(static_cast<int>(rank));
    }
  }
  return {ranks.begin(), ranks.end()};
}

void read_placement(const Settings& settings, const Platform& platform, const Machine& machine,
                    const ClusterSpec& cluster, RoleSpec& role) {
  if (const std::string gpus = role_setting(role.name, "gpus"); settings.has(gpus)) {
    role.gpus = select_gpus(settings.list(gpus), machine.gpus);
    if (role.name == kTrainerRole && !role.gpus->empty()) role.count = {1, Count::Per::kGpu};
  }
  read_count(settings, machine, role);
  if (role.count.per == Count::Per::kGpu && !role.gpus) role.gpus = machine.gpus;
  if (const std::string nodes = role_setting(role.name, "nodes"); settings.has(nodes)) {
    role.nodes = read_nodes(settings, nodes, cluster, platform);
  }
}

void read_heter_stages(const Settings& settings, JobSpec& spec) {
  const bool listed = settings.has("heter_workers");
  const std::string name = listed ? "heter_workers" : "heter_worker_num";
  for (const std::string& stage : split_list(*settings.text(name), ';')) {
    const auto size = listed ? std::ssize(split_list(stage)) : parse_integer(stage).value_or(0);
    if (size < 1 || size > kMaxProcessesPerNode) {
      throw settings.error(name, "expected workers for each stage, with ; between stages");
    }
    spec.heter_stage_sizes.push_back(static_cast<int>(size));
  }
  spec.heter_devices = split_list(settings.text("heter_devices").value_or(""), ';');
  if (settings.has("heter_devices") && spec.heter_devices.size() != spec.heter_stage_sizes.size()) {
    throw settings.error("heter_devices",
                         cat("expected a device type for each of the ",
                             spec.heter_stage_sizes.size(), " stages, with ; between"));
  }
  const std::vector<int>& sizes = spec.heter_stage_sizes;
  spec.roles.emplace_back(make_role("heter_trainer")).count = {
      std::reduce(sizes.begin(), sizes.end())};
}

/// Servers and trainers first: ranks and ports follow this order.
void add_roles_from_flags(const Settings& settings, JobSpec& spec) {
  spec.roles = {make_role(kServerRole), make_role(kTrainerRole)};
  if (settings.has("heter_workers") || settings.has("heter_worker_num"))
    read_heter_stages(settings, spec);
  if (settings.has("coordinators") || settings.has("coordinator_num")) {
    spec.roles.push_back(make_role("coordinator"));
  }
  for (RoleSpec& role : spec.roles) {
    role.endpoints = read_endpoints(settings, role_setting(role.name, "endpoints"));
  }
}

void set_default_counts(const Settings& settings, const Platform& platform, JobSpec& spec) {
  const bool per_node = spec.cluster.node_count > 1 || !platform.name.empty() ||
                        settings.has("servers_per_node") || settings.has("workers_per_node") ||
                        settings.has("trainer_num");
  const Count usual = per_node ? Count{1, Count::Per::kNode} : Count{kDefaultCount};
  spec.find_role(kTrainerRole)->count = usual;
  spec.find_role(kServerRole)->count =
      find_framework(spec.framework).has_servers_by_default ? usual : Count{0};
}

}  // namespace

void read_roles(const Settings& settings, const JobFile& file, const Platform& platform,
                const Machine& machine, JobSpec& spec) {
  add_roles_from_flags(settings, spec);
  spec.cluster = read_cluster(settings, spec.roles, machine.environment);
  set_default_counts(settings, platform, spec);
  for (RoleSpec& role : spec.roles) read_placement(settings, platform, machine, spec.cluster, role);

  const std::size_t placed = spec.roles.size();
  find_framework(spec.framework).shape(spec);
  for (const RoleEntry& entry : file.roles) {
    if (spec.find_role(entry.name) == nullptr) spec.roles.push_back(make_role(entry.name));
    RoleSpec& role = *spec.find_role(entry.name);
    role.command = entry.command;
    role.variables = entry.variables;
    role.awaited = entry.wait.value_or(role.awaited);
  }
  for (RoleSpec& role : std::span(spec.roles).subspan(placed)) {
    role.endpoints = read_endpoints(settings, role_setting(role.name, "endpoints"));
    read_placement(settings, platform, machine, spec.cluster, role);
  }

  // Once devices are dealt to anyone, those that got none see none.
  if (std::ranges::any_of(spec.roles, [](const RoleSpec& role) { return role.gpus.has_value(); })) {
    for (RoleSpec& role : spec.roles) {
      if (!role.gpus && role.name != "heter_trainer") role.gpus.emplace();
    }
  }
}

}  // namespace psrun

#include <algorithm>
#include <set>

#include "cli/flags.hpp"
#include "cli/launch_settings.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr int kDefaultCount = 2;

Count per_node_count(const Settings& settings, const std::string& name, const RoleSpec& role,
                     const Machine& machine) {
  const std::string value = lower(trim(settings.text(name)));
  if (!role.serves) {
    if (value == "gpu" || (value == "auto" && !machine.gpus.empty())) return {1, Count::Per::kGpu};
    if (value == "cpu" || value == "auto") return {1, Count::Per::kCpu};
    if (!parse_integer(value)) {
      throw settings.expected(name, "a whole number, gpu (NVIDIA, AMD or Neuron), cpu or auto");
    }
  }
  return {settings.integer(name, role.name == kTrainerRole ? 1 : 0, kMaxProcessesPerNode),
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
  const bool per_node = way != total || (role.name == kServerRole && settings.has("trainer_num"));
  role.count = per_node ? per_node_count(settings, way, role, machine)
                        : Count{settings.integer(way, trainer ? 1 : 0, kMaxProcesses)};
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

Strings read_gpus(const Settings& settings, const std::string& name, const Machine& machine) {
  const Strings wanted = settings.list(name);
  if (wanted == Strings{"none"}) return {};
  try {
    Strings chosen = select_gpus(wanted, machine.gpus);
    if (std::set(chosen.begin(), chosen.end()).size() == chosen.size()) return chosen;
  } catch (const Error& error) {
    throw settings.error(name, error.what());
  }
  throw settings.error(name, "a device is listed twice; to share one, raise the count instead");
}

void read_placement(const Settings& settings, const Platform& platform, const Machine& machine,
                    const ClusterSpec& cluster, RoleSpec& role) {
  if (const std::string gpus = role_setting(role.name, "gpus"); settings.has(gpus)) {
    role.gpus = read_gpus(settings, gpus, machine);
    if (role.name == kTrainerRole && !role.gpus->empty()) role.count = {1, Count::Per::kGpu};
  }
  read_count(settings, machine, role);
  if (role.count.per == Count::Per::kGpu && !role.gpus) role.gpus = machine.gpus;
  if (const std::string nodes = role_setting(role.name, "nodes"); settings.has(nodes)) {
    role.nodes = read_nodes(settings, nodes, cluster, platform);
  }
}

void set_default_counts(const Settings& settings, const Platform& platform, const JobFile& file,
                        JobSpec& spec) {
  const bool per_node = !spec.cluster.alone() || !platform.name.empty() ||
                        settings.has("servers_per_node") || settings.has("workers_per_node") ||
                        settings.has("trainer_num");
  const Count usual = per_node ? Count{1, Count::Per::kNode} : Count{kDefaultCount};
  spec.find_role(kTrainerRole)->count = usual;
  const bool in_file = std::ranges::count(file.roles, kServerRole, &RoleEntry::name) > 0;
  const bool by_default = spec.framework->has_servers_by_default;
  spec.find_role(kServerRole)->count = by_default || in_file ? usual : Count{0};
  if (spec.builtin_servers) spec.find_role(kServerRole)->count = {1, Count::Per::kNode};
}

/// A role's `env` beats the file's own, but not --env.
Environment variables_of(const RoleEntry& entry, const JobFile& file, const Settings& settings) {
  Environment variables = entry.variables;
  std::multiset<std::string> from_file(file.assignments.begin(), file.assignments.end());
  for (const std::string& assignment : settings.all("env")) {
    if (!from_file.extract(assignment)) variables.erase(split(assignment, '=').front());
  }
  return variables;
}

void apply_job_file(const Settings& settings, const JobFile& file, JobSpec& spec) {
  for (const RoleEntry& entry : file.roles) {
    if (spec.find_role(entry.name) == nullptr) spec.roles.push_back(make_role(entry.name));
    RoleSpec& role = *spec.find_role(entry.name);
    role.command = entry.command;
    role.variables = variables_of(entry, file, settings);
    role.awaited = entry.wait.value_or(role.awaited);
  }
}

void check_lone_role(const JobFile& file, const JobSpec& spec) {
  const std::string_view name = spec.framework->lone_role;
  const auto entry = std::ranges::find(file.roles, name, &RoleEntry::name);
  if (entry == file.roles.end()) return;
  const RoleSpec& role = *spec.find_role(name);
  const bool one_node = spec.cluster.alone() || role.nodes.size() == 1;
  const bool numbered =
      role.count.per == Count::Per::kJob || (role.count.per == Count::Per::kNode && one_node);
  if (!numbered || role.count.number > 1 || role.endpoints.size() > 1) {
    throw usage_error(
        cat(entry->origin, ": a ", spec.framework->name, " job has only one; drop its count"));
  }
}

/// What the job asks for that psrun's own servers cannot do, and the remedy. Empty if nothing.
std::string conflict_with_builtin_servers(const JobSpec& spec) {
  const RoleSpec& servers = *spec.find_role(kServerRole);
  if (!wants_role(spec, kServerRole)) return "the job has 0 servers; give it one or more";
  if (!servers.command.empty()) return "the servers have a `command` of their own; drop it";
  if (servers.gpus && !servers.gpus->empty()) return "these servers use no GPU; drop their `gpus`";
  if (servers.awaited || spec.end_with.starts_with(servers.name + "."))
    return "these servers never end by themselves; drop their `wait` or --end_with";
  for (const RoleSpec& role : spec.roles) {
    if (role.serves && !role.builtin && wants_role(spec, role.name))
      return cat("the role ", role.name, " needs the framework's own servers; drop it");
  }
  return "";
}

/// Once the trainers are dealt devices, roles that got none see none. Built-in ones never do.
void hide_devices(JobSpec& spec) {
  const bool dealt = spec.find_role(kTrainerRole)->gpus.has_value();
  for (RoleSpec& role : spec.roles) {
    if (role.builtin || (dealt && !role.gpus && !role.picks_devices)) role.gpus.emplace();
  }
}

}  // namespace

void read_roles(const Settings& settings, const JobFile& file, const Platform& platform,
                const Machine& machine, JobSpec& spec) {
  spec.find_role(kServerRole)->builtin = spec.builtin_servers;
  spec.find_role(kServerRole)->in_world = !spec.builtin_servers;
  for (RoleSpec& role : spec.roles)
    role.endpoints = read_endpoints(settings, role_setting(role.name, "endpoints"));
  read_cluster(settings, spec.roles, machine.environment, spec.cluster);
  set_default_counts(settings, platform, file, spec);
  for (RoleSpec& role : spec.roles) read_placement(settings, platform, machine, spec.cluster, role);
  platform.adjust(settings, machine, spec);

  // The framework places its own roles beside these, so they come second.
  const std::size_t placed = spec.roles.size();
  spec.framework->shape(spec);
  apply_job_file(settings, file, spec);
  for (RoleSpec& role : std::span(spec.roles).subspan(placed)) {
    role.endpoints = read_endpoints(settings, role_setting(role.name, "endpoints"));
    read_placement(settings, platform, machine, spec.cluster, role);
  }
  check_lone_role(file, spec);
  const std::string conflict = spec.builtin_servers ? conflict_with_builtin_servers(spec) : "";
  if (!conflict.empty()) throw settings.error("builtin_servers", conflict + ", or drop this flag");
  hide_devices(spec);
}

}  // namespace psrun

#include "planner/job_spec.hpp"

#include <algorithm>
#include <span>

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

std::string describe_placement(const RoleSpec& role) {
  Strings pieces;
  for (const Endpoint& endpoint : role.endpoints) pieces.push_back(endpoint.text());
  if (!pieces.empty()) return join(pieces, ",");

  for (const int rank : role.nodes) pieces.push_back(cat(rank));
  const std::string where = pieces.empty() ? "" : " on nodes " + join(pieces, ",");
  if (role.count.set_by_each_node) return "each node's own" + where;
  switch (role.count.per) {
    case Count::Per::kJob: return cat(role.count.number, where);
    case Count::Per::kNode: return cat(role.count.number, " a node", where);
    case Count::Per::kGpu: return "one a GPU" + where;
    case Count::Per::kCpu: return "one a core" + where;
  }
  return "";
}

}  // namespace

Strings ClusterSpec::master_endpoints() const {
  Strings endpoints = {leader_endpoint()};
  for (const auto& [host, port] : other_masters)
    endpoints.push_back(cat(host, ":", port != 0 ? port : control_port));
  return endpoints;
}

const RoleSpec* JobSpec::find_role(std::string_view name) const {
  const auto found = std::ranges::find(roles, name, &RoleSpec::name);
  return found == roles.end() ? nullptr : &*found;
}

RoleSpec* JobSpec::find_role(std::string_view name) {
  return const_cast<RoleSpec*>(std::as_const(*this).find_role(name));
}

bool JobSpec::holds_others_back(int role) const {
  return std::ranges::any_of(
      roles, [role](const RoleSpec& other) { return std::ranges::count(other.after, role) > 0; });
}

bool RoleSpec::loads_python_site() const {
  if (command.empty() || !split(command.front(), '/').back().starts_with("python")) return false;
  for (const std::string& word : std::span(command).subspan(1)) {
    if (!word.starts_with('-')) break;
    if (word.find_first_of("IES") != word.npos) return false;
  }
  return true;
}

Duration JobSpec::restart_pause(int restart) const {
  if (restart == 1 && !preload.empty()) return {};
  return std::min<Duration>(500ms * (1 << std::clamp(restart - 1, 0, 6)), 30s);
}

bool JobSpec::can_replace_members() const { return !framework->needs_bootstrap; }

bool JobSpec::can_resize_in_place() const {
  const auto is_everywhere = [](const RoleSpec& role) {
    return role.nodes.empty() && (role.count.per != Count::Per::kJob || role.count.number == 0);
  };
  return cluster.elastic() && can_replace_members() && end_with.empty() &&
         std::ranges::all_of(roles, is_everywhere);
}

RoleSpec make_role(std::string_view name) {
  if (name == kServerRole)
    return {.name = cat(name),
            .log_stem = "serverlog",
            .training_role = "PSERVER",
            .awaited = false,
            .serves = true,
            .in_world = true};
  if (name == kTrainerRole)
    return {.name = cat(name),
            .log_stem = "workerlog",
            .training_role = "TRAINER",
            .in_world = true,
            .trains = true};
  for (const Framework& framework : frameworks()) {
    const auto known = std::ranges::find(framework.roles, name, &RoleSpec::name);
    if (known != framework.roles.end()) return *known;
  }
  return {.name = cat(name),
          .log_stem = cat(name, "log"),
          .training_role = upper(name),
          .awaited = false};
}

JobDescription describe_job(const JobSpec& spec) {
  JobDescription description = {
      {"the framework", spec.framework->name},
      {"the number of nodes", cat(spec.cluster.elastic() ? cat(spec.cluster.min_nodes, ":") : "",
                                  spec.cluster.node_count)},
      {"the host list", join(spec.cluster.hosts, ",")},
  };
  description.insert(description.end(), spec.agreed_flags.begin(), spec.agreed_flags.end());
  Strings roles;
  for (const RoleSpec& role : spec.roles) {
    roles.push_back(role.name + (role.awaited ? " (awaited)" : ""));
    for (const int earlier : role.after) roles.back() += " after " + spec.roles[earlier].name;
    description.emplace_back(cat("the ", role.name, " count"), describe_placement(role));
  }
  description.emplace_back("the roles", join(roles, ", "));
  return description;
}

}  // namespace psrun

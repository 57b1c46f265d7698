#include "planner/plan.hpp"

#include <algorithm>

namespace psrun {
namespace {

/// The node of each of the role's processes, in index order.
std::vector<int> nodes_in_index_order(const JobSpec& spec, int role, const Roster& roster) {
  std::vector<int> nodes;
  for (const Endpoint& endpoint : spec.roles[role].endpoints) {
    nodes.push_back(rank_of(spec, endpoint));
  }
  if (!nodes.empty()) return nodes;
  for (int rank = 0; rank < std::ssize(roster); ++rank) {
    nodes.insert(nodes.end(), roster[rank].ports[role].size(), rank);
  }
  return nodes;
}

}  // namespace

std::span<const PlannedProcess> Plan::of_role(const JobSpec& spec, std::string_view role) const {
  const RoleSpec* found = spec.find_role(role);
  if (found == nullptr) return {};
  const auto position = static_cast<int>(found - spec.roles.data());
  const auto first = std::ranges::lower_bound(processes, position, {}, &PlannedProcess::role);
  return {first, std::ranges::upper_bound(processes, position, {}, &PlannedProcess::role)};
}

const PlannedProcess* Plan::find(std::string_view name) const {
  // Role by role: roles speak by name, and often.
  const std::int64_t index = parse_integer(name.substr(name.rfind('.') + 1)).value_or(-1);
  for (auto first = processes.begin(); index >= 0 && index < processes.end() - first;) {
    if (first[index].name == name) return &first[index];
    first = std::ranges::upper_bound(processes, first->role, {}, &PlannedProcess::role);
  }
  return nullptr;
}

Plan make_plan(const JobSpec& spec, Roster roster) {
  Plan plan;
  plan.by_node.resize(roster.size());
  plan.local_world_sizes.resize(roster.size());
  for (int role = 0; role < std::ssize(spec.roles); ++role) {
    std::vector<int> placed(roster.size());
    for (int index = 0; const int node : nodes_in_index_order(spec, role, roster)) {
      const auto id = static_cast<ProcessId>(plan.processes.size());
      const int local_index = placed[node]++;
      plan.processes.push_back({
          .id = id,
          .role = role,
          .index = index,
          .node = node,
          .local_index = local_index,
          .name = cat(spec.roles[role].name, ".", index),
          .log_name = cat(spec.roles[role].log_stem, ".", index),
          .endpoint = {roster[node].address, roster[node].ports[role][local_index]},
      });
      plan.by_node[node].push_back(id);
      ++index;
      if (!spec.roles[role].in_world) continue;
      plan.processes[id].world_rank = plan.world_size++;
      plan.processes[id].local_world_rank = plan.local_world_sizes[node]++;
    }
  }
  for (const Offer& offer : roster) {
    if (offer.meeting_port != 0) plan.meeting = {offer.address, offer.meeting_port};
  }
  plan.roster = std::move(roster);
  return plan;
}

Strings command_of(const RoleSpec& role, const PlannedProcess& process) {
  Strings command = role.command;
  if (role.local_rank_at)
    command.insert(command.begin() + *role.local_rank_at,
                   cat("--local_rank=", process.local_index));
  return command;
}

std::string endpoint_list(std::span<const PlannedProcess> processes) {
  Strings endpoints;
  for (const PlannedProcess& process : processes) endpoints.push_back(process.endpoint.text());
  return join(endpoints, ",");
}

}  // namespace psrun

#include "planner/plan.hpp"

#include <algorithm>

namespace psrun {
namespace {

/// The node of each of the role's processes on the nodes from `first` to `end`, in index order.
std::vector<int> nodes_in_index_order(const JobSpec& spec, int role, const Roster& roster,
                                      int first, int end) {
  std::vector<int> nodes;
  for (const Endpoint& endpoint : spec.roles[role].endpoints) {
    nodes.push_back(rank_of(spec, endpoint));
  }
  if (!nodes.empty()) return nodes;
  for (int rank = first; rank < end; ++rank) {
    nodes.insert(nodes.end(), roster[rank].ports[role].size(), rank);
  }
  return nodes;
}

/// `counts` has how many processes of each role the plan has so far.
void add_processes(const JobSpec& spec, int first, int end, std::vector<int>& counts, Plan& plan) {
  const Roster& roster = plan.roster;
  for (int role = 0; role < std::ssize(spec.roles); ++role) {
    std::vector<int> placed(end - first);
    for (const int node : nodes_in_index_order(spec, role, roster, first, end)) {
      const auto id = static_cast<ProcessId>(plan.processes.size());
      const int index = counts[role]++;
      const int local_index = placed[node - first]++;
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
      if (!spec.roles[role].in_world) continue;
      plan.processes[id].world_rank = plan.world_size++;
      plan.processes[id].local_world_rank = plan.local_world_sizes[node]++;
    }
  }
}

std::span<const PlannedProcess> of_founders(const Plan& plan) {
  const auto is_founders = [&](const PlannedProcess& each) { return each.node < plan.founders; };
  return {plan.processes.begin(), std::ranges::partition_point(plan.processes, is_founders)};
}

}  // namespace

std::span<const PlannedProcess> Plan::of_role(const JobSpec& spec, std::string_view role) const {
  const RoleSpec* found = spec.find_role(role);
  if (found == nullptr) return {};
  const auto position = static_cast<int>(found - spec.roles.data());
  const auto all = of_founders(*this);
  const auto first = std::ranges::lower_bound(all, position, {}, &PlannedProcess::role);
  return {first, std::ranges::upper_bound(all, position, {}, &PlannedProcess::role)};
}

const PlannedProcess* Plan::find(std::string_view name) const {
  // Role by role: roles speak by name, and often.
  const auto all = of_founders(*this);
  const std::int64_t index = parse_integer(name.substr(name.rfind('.') + 1)).value_or(-1);
  for (auto first = all.begin(); index >= 0 && index < all.end() - first;) {
    if (first[index].name == name) return &first[index];
    first = std::ranges::upper_bound(all, first->role, {}, &PlannedProcess::role);
  }
  const auto later = std::span(processes).subspan(all.size());
  const auto found = std::ranges::find(later, name, &PlannedProcess::name);
  return found != later.end() ? &*found : nullptr;
}

Plan make_plan(const JobSpec& spec, Roster roster) {
  const auto founders = static_cast<int>(roster.size());
  return make_plan(spec, std::move(roster), founders, 0);
}

Plan make_plan(const JobSpec& spec, Roster roster, int founders, int version) {
  Plan plan{std::move(roster), founders, version};
  plan.by_node.resize(plan.roster.size());
  plan.local_world_sizes.resize(plan.roster.size());
  std::vector<int> counts(spec.roles.size());
  add_processes(spec, 0, founders, counts, plan);
  for (int seat = founders; seat < std::ssize(plan.roster); ++seat)
    add_processes(spec, seat, seat + 1, counts, plan);
  for (const Offer& offer : plan.roster) {
    if (offer.meeting_port != 0) plan.meeting = {offer.address, offer.meeting_port};
  }
  return plan;
}

std::pair<Plan, int> present_plan(const JobSpec& spec, const Plan& plan, int rank) {
  std::vector<int> seats;
  for (int seat = 0; seat < std::ssize(plan.roster); ++seat) {
    if (!plan.roster[seat].is_vacant) seats.push_back(seat);
  }
  std::ranges::stable_sort(seats, {}, [&](int seat) { return plan.roster[seat].lives_before; });
  Roster roster;
  for (const int seat : seats) roster.push_back(plan.roster[seat]);
  Plan present = make_plan(spec, std::move(roster));
  for (std::size_t node = 0; node < seats.size(); ++node) {
    for (std::size_t i = 0; i < present.by_node[node].size(); ++i) {
      const PlannedProcess& named = plan.processes[plan.by_node[seats[node]][i]];
      present.processes[present.by_node[node][i]].name = named.name;
      present.processes[present.by_node[node][i]].log_name = named.log_name;
    }
  }
  if (present.meeting.port == 0) present.meeting = plan.meeting;
  return {std::move(present), std::ranges::find(seats, rank) - seats.begin()};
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

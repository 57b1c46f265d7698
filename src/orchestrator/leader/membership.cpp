#include "orchestrator/leader/membership.hpp"

#include "planner/placement.hpp"

namespace psrun {

std::int64_t address_order(const std::string& address) {
  std::int64_t order = 0;
  if (!is_numeric_address(address)) return order;
  for (const std::string& part : split(address, '.')) order = order * 256 + *parse_integer(part);
  return order;
}

NodeRecord& Membership::add(NodeRecord node, NodeRecord* lost) {
  if (lost != nullptr) by_id_.erase(lost->id);
  NodeRecord& added = (lost != nullptr ? *lost : nodes_.emplace_back()) = std::move(node);
  by_id_[added.id] = &added;
  return added;
}

NodeRecord* Membership::find(NodeId id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

NodeRecord* Membership::at_rank(int rank) const {
  NodeRecord* node = rank >= 0 && rank < size() ? seats_[rank] : nullptr;
  return node != nullptr && !node->spare ? node : nullptr;
}

bool Membership::all(bool NodeState::*holds) const {
  return std::ranges::all_of(
      nodes_, [holds](auto& node) { return !node.takes_part() || node.state.*holds; });
}

bool Membership::any(bool NodeState::*holds) const {
  return std::ranges::any_of(
      nodes_, [holds](auto& node) { return node.takes_part() && node.state.*holds; });
}

Strings Membership::collect(Strings NodeRecord::*names) const {
  Strings all;
  for (const NodeRecord& node : nodes_)
    all.insert(all.end(), (node.*names).begin(), (node.*names).end());
  return all;
}

void Membership::reroute(NodeRecord& node, const Route& route) {
  by_route_.erase(std::exchange(node.route, route));
  by_route_[route] = &node;
  node.dropped_at = kNever;
}

void Membership::dropped(Time now, const Route& route) {
  const auto entry = by_route_.extract(route);
  // The seat may have gone to another node since.
  if (!entry || entry.mapped()->route != route) return;
  drop(*entry.mapped(), now);
}

void Membership::drop(NodeRecord& node, Time at) {
  node.dropped_at = std::min(node.dropped_at, at);
  check_at_ = std::min(check_at_, at + kReconnectWait);
}

void Membership::await(NodeRecord& node, Time until) {
  node.awaited_until = node.busy_until = until;
  check_at_ = std::min(check_at_, until);
}

std::vector<Loss> Membership::check(Time now) {
  std::vector<Loss> losses;
  check_at_ = kNever;
  for (NodeRecord& node : nodes_) {
    if (!node.present || node.id == leader_) continue;
    const Time dead_at = after(node.dropped_at, kReconnectWait);
    const Time silent_at = node.awaited_until != kNever
                               ? node.awaited_until
                               : after(node.heard_at, silence_limit(limits_));
    if (const Time lost_at = std::min(dead_at, silent_at); now < lost_at) {
      check_at_ = std::min(check_at_, lost_at);
      continue;
    }
    node.present = false;
    const auto silence = now < dead_at ? std::optional(limits_.node) : std::nullopt;
    losses.push_back({.node = &node,
                      .cause = {.kind = Cause::Kind::kNodeLost,
                                .reason = reason::NodeLost{silence},
                                .host = node.name},
                      .had_work = !node.spare && !node.state.gone,
                      .fell_silent = silence.has_value()});
  }
  return losses;
}

void Membership::resume(Time now) {
  for (NodeRecord& node : nodes_) node.heard_at = now;
}

Time Membership::free_at() const {
  Time last{};
  for (const NodeRecord& node : nodes_) last = std::max(last, node.busy_until);
  return last;
}

}  // namespace psrun

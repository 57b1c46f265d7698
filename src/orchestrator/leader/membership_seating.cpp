// Who takes part in an elastic job. Every node is a spare until an attempt seats it.

#include "orchestrator/leader/membership.hpp"

namespace psrun {

NodeRecord& Membership::enlist(NodeId id, const Hello& hello) {
  NodeRecord& node = nodes_.emplace_back(NodeRecord{.id = id,
                                                    .address = hello.address,
                                                    .name = hello.name,
                                                    .spare = true,
                                                    .endpoint = hello.endpoint,
                                                    .wanted_rank = hello.rank.value_or(kMaxNodes),
                                                    .aside_until = aside_until(hello.address)});
  by_id_[id] = &node;
  return node;
}

NodeRecord* Membership::await(const Voter& voter, Time now, Time until) {
  if (find(voter.id) != nullptr) return nullptr;
  NodeRecord& node =
      enlist(voter.id, {.rank = voter.wanted_rank,
                        .address = voter.endpoint.substr(0, voter.endpoint.find(':')),
                        .name = voter.name,
                        .endpoint = voter.endpoint});
  node.rank = size();
  node.heard_at = now;
  node.awaited_until = node.busy_until = until;
  seats_.push_back(&node);
  check_at_ = std::min(check_at_, until);
  return &node;
}

std::vector<NodeRecord*> Membership::line_up(Time now) {
  std::vector<NodeRecord*> line = seats_;
  std::erase_if(line, [now](const NodeRecord* node) { return !node->usable(now); });
  if (std::ssize(line) > spec_.cluster.node_count) line.resize(spec_.cluster.node_count);
  // Those that have waited longest get the free seats. The leader came first.
  std::vector<NodeRecord*> newcomers;
  for (NodeRecord& node : nodes_) {
    if (std::ssize(line) + std::ssize(newcomers) == spec_.cluster.node_count) break;
    if (!node.rank && node.usable(now) && node.dropped_at == kNever) newcomers.push_back(&node);
  }
  std::ranges::stable_sort(newcomers, {},
                           [](const NodeRecord* node) { return address_order(node->address); });
  for (NodeRecord* node : newcomers) {
    const auto comes_later = [&](const NodeRecord* other) {
      return node->id == leader_ ||
             (other->id != leader_ && other->wanted_rank > node->wanted_rank);
    };
    line.insert(std::ranges::find_if(line, comes_later), node);
  }
  return line;
}

void Membership::reseat(const std::vector<NodeRecord*>& seats) {
  for (NodeRecord* node : std::exchange(seats_, seats)) node->rank.reset();
  for (int rank = 0; NodeRecord * node : seats_) {
    node->rank = rank++;
    node->spare = node->state.offered = false;
    node->offer = {};
  }
}

void Membership::unseat_all() {
  for (NodeRecord* node : seats_) node->spare = true;
}

void Membership::eject(NodeRecord& node, Time lease_ends_at) {
  if (!std::exchange(node.spare, true) && !node.state.gone)
    node.busy_until = after(lease_ends_at, kLeaseMargin);
  node.progress = {};
  node.closing = node.left_early = {};
}

void Membership::strike(Time now, NodeRecord& node) {
  if (node.id == leader_) return;
  strikes_[node.address].push_back(now);
  node.aside_until = aside_until(node.address);
}

Time Membership::aside_until(const std::string& address) const {
  const auto found = strikes_.find(address);
  if (found == strikes_.end() || found->second.size() < kStrikesToSetAside) return {};
  return found->second[found->second.size() - kStrikesToSetAside] + kStrikeMemory;
}

MissingNodes Membership::shortfall(Time now) const {
  MissingNodes missing{.count = spec_.cluster.min_nodes, .of = spec_.cluster.min_nodes};
  for (const NodeRecord& node : nodes_) {
    if (node.usable(now)) {
      --missing.count;
      if (missing.here.size() < kMaxNames) missing.here.push_back(node.name);
    } else if (missing.names.size() < kMaxNames) {
      const bool aside = node.present && now < node.aside_until;
      if (aside) std::erase(missing.names, node.name);
      if (aside || node.rank) missing.names.push_back(node.name + (aside ? " (set aside)" : ""));
    }
  }
  return missing.count > 0 ? missing : MissingNodes();
}

}  // namespace psrun

#include "orchestrator/leader/elastic/seating.hpp"

namespace psrun {

/// A newcomer is cut off until it has answered the leader. One that hears nothing never does.
constexpr Duration kFirstAnswerWait = 3s;

NodeRecord& Seating::enlist(NodeId id, const Hello& hello, Time now) {
  return nodes_.add({.id = id,
                     .address = hello.address,
                     .name = hello.name,
                     .spare = true,
                     .endpoint = hello.endpoint,
                     .wanted_rank = hello.rank.value_or(kMaxNodes),
                     .place_kept_until = now + kFirstAnswerWait,
                     .aside_until = aside_until(hello.address)});
}

NodeRecord* Seating::keep_seat(const Voter& voter, Time now, Time until) {
  if (nodes_.find(voter.id) != nullptr) return nullptr;
  NodeRecord& node = enlist(voter.id,
                            {.rank = voter.wanted_rank,
                             .address = voter.endpoint.substr(0, voter.endpoint.find(':')),
                             .name = voter.name,
                             .endpoint = voter.endpoint},
                            now);
  node.rank = nodes_.size();
  node.heard_at = now;
  nodes_.seats().push_back(&node);
  nodes_.await(node, until);
  return &node;
}

std::vector<NodeRecord*> Seating::line_up(Time now) const {
  std::vector<NodeRecord*> line = nodes_.seats();
  std::erase_if(line, [now](const NodeRecord* node) { return !node || !node->usable(now); });
  if (std::ssize(line) > cluster_.node_count) line.resize(cluster_.node_count);
  // Those that have waited longest get the free seats. The leader came first.
  std::vector<NodeRecord*> newcomers;
  auto free_seats = cluster_.node_count - std::ssize(line);
  for (NodeRecord& node : nodes_.records()) {
    if (free_seats == 0) break;
    if (node.rank || !node.present || node.dropped_at != kNever) continue;
    if (node.usable(now)) newcomers.push_back(&node);
    if (node.usable(now) || (node.cut_off && now < node.place_kept_until)) --free_seats;
  }
  std::ranges::stable_sort(newcomers, {},
                           [](const NodeRecord* node) { return address_order(node->address); });
  int highest_wanted = 0;
  for (const NodeRecord* node : line) highest_wanted = std::max(highest_wanted, node->wanted_rank);
  for (NodeRecord* node : newcomers) {
    const auto comes_later = [&](const NodeRecord* other) {
      return node->id == leader_ ||
             (other->id != leader_ && other->wanted_rank > node->wanted_rank);
    };
    const bool is_last = node->id != leader_ && node->wanted_rank >= highest_wanted;
    line.insert(is_last ? line.end() : std::ranges::find_if(line, comes_later), node);
    highest_wanted = std::max(highest_wanted, node->wanted_rank);
  }
  return line;
}

void Seating::reseat(const std::vector<NodeRecord*>& line) {
  for (NodeRecord* node : std::exchange(nodes_.seats(), line)) {
    if (node != nullptr) node->rank.reset();
  }
  for (int rank = 0; NodeRecord * node : nodes_.seats()) {
    node->rank = rank++;
    node->spare = node->state.offered = false;
    node->offer = {};
  }
}

void Seating::inherit(const std::vector<NodeId>& planned, NodeId gone) {
  for (NodeRecord* node : std::exchange(nodes_.seats(), {})) node->rank.reset();
  for (const NodeId id : planned) {
    NodeRecord* node = nodes_.seats().emplace_back(nodes_.find(id));
    if (node == nullptr) continue;
    node->rank = nodes_.size() - 1;
    node->spare = id == gone;
    node->is_inherited = true;
  }
}

void Seating::unseat_all() {
  for (NodeRecord* node : nodes_.seats()) {
    if (node != nullptr) node->spare = true;
  }
}

void Seating::strike(Time now, NodeRecord& node) {
  if (node.id == leader_) return;
  strikes_[node.address].push_back(now);
  node.aside_until = aside_until(node.address);
}

Time Seating::aside_until(const std::string& address) const {
  const auto found = strikes_.find(address);
  if (found == strikes_.end() || found->second.size() < kStrikesToSetAside) return {};
  return found->second[found->second.size() - kStrikesToSetAside] + kStrikeMemory;
}

MissingNodes Seating::shortfall(Time now) const {
  MissingNodes missing{.count = cluster_.min_nodes, .of = cluster_.min_nodes};
  for (const NodeRecord& node : nodes_.records()) {
    if (node.usable(now)) {
      --missing.count;
      if (missing.here.size() < Membership::kMaxNames) missing.here.push_back(node.name);
    } else if (missing.names.size() < Membership::kMaxNames) {
      const bool aside = node.present && now < node.aside_until;
      if (aside) std::erase(missing.names, node.name);
      if (aside || node.rank) missing.names.push_back(node.name + (aside ? " (set aside)" : ""));
    }
  }
  return missing.count > 0 ? missing : MissingNodes();
}

}  // namespace psrun

#include "orchestrator/leader/fixed_ranks.hpp"

namespace psrun {
namespace {

/// A host's psrun may have been started again before the leader has noticed the end of the last
/// one. So the newcomer is refused only once that one has been heard from since it first asked.
bool may_give_way(NodeRecord& node, const Report& newcomer) {
  if (node.dropped_at != kNever) return true;
  if (!node.present || node.address != newcomer.hello->address) return false;
  return node.challenged_at.try_emplace(newcomer.node, node.sequence).first->second ==
         node.sequence;
}

/// By then a node that has fallen silent has noticed that too, and has stopped its processes.
Duration time_to_stop_itself(const Timeouts& limits) {
  return after(limits.grace, 2 * heartbeat_interval(limits) + 1s);
}

}  // namespace

FixedRanks::FixedRanks(const LeaderView& job)
    : job_(job),
      join_by_(job.spec.cluster.alone() ? kNever : after(job.now, job.spec.timeouts.join)) {
  nodes_.seats().resize(job.spec.cluster.node_count);
}

std::variant<NodeRecord*, Reason> FixedRanks::admit(const Report& report) {
  const Hello& hello = *report.hello;
  if (hello.rank && (*hello.rank < 0 || *hello.rank >= nodes_.size()))
    return reason::NoSuchRank{hello.name, *hello.rank};
  NodeRecord* holder = hello.rank ? nodes_.seats()[*hello.rank] : nullptr;
  if (holder != nullptr && holder->present) {
    if (may_give_way(*holder, report)) return nullptr;
    return reason::RankTaken{hello.name, *hello.rank, holder->name};
  }
  NodeRecord* vacated = holder != nullptr ? holder : vacancy(hello);
  if (vacated == nullptr && nodes_.everyone_came()) {
    const auto leaving = [&](NodeRecord& node) { return may_give_way(node, report); };
    if (std::ranges::any_of(nodes_.records(), leaving)) return nullptr;
    return reason::TooMany{hello.name, nodes_.size()};
  }
  // A job that failed before it began still takes nodes in, to tell them why.
  const bool open = takes_nodes_back() || job_.attempt.job_never_began();
  return open ? &seat(vacated, report.node, hello) : nullptr;
}

/// The place of a lost node that had claimed no rank: the newcomer's own earlier one, if possible.
NodeRecord* FixedRanks::vacancy(const Hello& hello) {
  if (!any_lost_ || (hello.rank && !nodes_.everyone_came())) return nullptr;
  NodeRecord* any = nullptr;
  for (NodeRecord& node : nodes_.records()) {
    if (node.present || node.claimed_rank) continue;
    if (node.address == hello.address) return &node;
    any = &node;
  }
  return any;
}

NodeRecord& FixedRanks::seat(NodeRecord* vacated, NodeId id, const Hello& hello) {
  NodeRecord newcomer{.id = id,
                      .rank = hello.rank,
                      .claimed_rank = hello.rank.has_value(),
                      .address = hello.address,
                      .name = hello.name};
  if (vacated != nullptr) {
    if (!newcomer.rank) newcomer.rank = vacated->rank;
    newcomer.busy_until = vacated->busy_until;
  }
  NodeRecord& node = nodes_.add(std::move(newcomer), vacated);
  if (node.rank) nodes_.seats()[*node.rank] = &node;
  return node;
}

/// Once everyone is here, those that claimed no rank get theirs by address, so that a host keeps
/// its rank from run to run.
std::optional<Cause> FixedRanks::deal_ranks() {
  if (ranked_ || !nodes_.all_seats_taken()) return std::nullopt;
  ranked_ = true;
  std::vector<std::pair<std::int64_t, NodeRecord*>> unranked;
  for (NodeRecord& node : nodes_.records()) {
    if (!node.rank) unranked.emplace_back(address_order(node.address), &node);
  }
  std::ranges::sort(unranked);
  int rank = 0;
  for (const auto& [order, node] : unranked) {
    while (nodes_.seats()[rank] != nullptr) ++rank;
    nodes_.seats()[rank] = node;
    node->rank = rank;
  }
  if (!unranked.empty()) job_.tell_all();
  return std::nullopt;
}

MissingNodes FixedRanks::missing() const {
  const Strings& hosts = job_.spec.cluster.hosts;
  const bool all_claim = std::ranges::all_of(nodes_.records(), &NodeRecord::claimed_rank);
  const bool known = !hosts.empty() || ranked_ || (all_claim && nodes_.records().size() > 1);
  MissingNodes missing{.count = nodes_.size(), .of = nodes_.size()};
  for (const NodeRecord& node : nodes_.records()) {
    if (!node.present) continue;
    --missing.count;
    if (!known && missing.here.size() < Membership::kMaxNames) missing.here.push_back(node.name);
  }
  for (int rank = 0; known && rank < nodes_.size() && missing.names.size() < Membership::kMaxNames;
       ++rank) {
    const NodeRecord* node = nodes_.seats()[rank];
    if (node != nullptr && node->present) continue;
    missing.names.push_back(node != nullptr ? node->name
                            : hosts.empty() ? cat("rank ", rank)
                                            : hosts[rank]);
  }
  return missing;
}

std::vector<Loss> FixedRanks::find_losses() {
  std::vector<Loss> losses = nodes_.check(job_.now);
  any_lost_ |= !losses.empty();
  std::erase_if(losses, [](const Loss& loss) { return !loss.had_work; });
  for (const Loss& loss : losses) {
    if (!loss.fell_silent) continue;
    loss.node->lost_id = loss.node->id;
    loss.node->busy_until = after(job_.now, time_to_stop_itself(job_.spec.timeouts));
  }
  return losses;
}

std::optional<Cause> FixedRanks::node_wants_end(NodeRecord& node, const Report& report) {
  any_lost_ = true;
  Cause ending = *report.ending;
  // A restart can replace any lost node but the leader.
  if (ending.kind == Cause::Kind::kNodeLost && node.id == job_.self)
    ending.kind = Cause::Kind::kTrouble;
  return ending;
}

}  // namespace psrun

#include "orchestrator/election/quorum_tracker.hpp"

#include "orchestrator/invariant.hpp"

namespace psrun {
namespace {

/// A replicated state has twice as many attempts, so a node that missed one renewal lacks none.
constexpr int kAttemptsBetweenCopies = 8;

/// The highest value that a quorum of the list reaches.
template <typename Value>
Value reached_by_quorum(const std::vector<Voter>& voters, const auto& value_of) {
  std::vector<std::pair<Value, std::size_t>> weighted;
  weighted.reserve(voters.size());
  for (const Voter& voter : voters)
    weighted.emplace_back(value_of(voter.id), weighted.empty() ? 3 : 2);
  std::ranges::sort(weighted, std::greater());
  std::size_t weight = 0;
  for (const auto& [value, share] : weighted) {
    weight += share;
    if (weight > voters.size()) return value;
  }
  return {};
}

template <typename Value>
Value reached_by_quorum(const ReplicatedState& replicated, const auto& value_of) {
  const auto value = reached_by_quorum<Value>(replicated.voters, value_of);
  if (replicated.outgoing.empty()) return value;
  return std::min(value, reached_by_quorum<Value>(replicated.outgoing, value_of));
}

}  // namespace

void QuorumTracker::count_vote(const Route& route, const ElectionMessage& vote) {
  Peer& peer = peers_[vote.node];
  reroute(vote.node, route);
  peer.until = std::max(peer.until, *vote.echo + vote_length(limits_));
}

void QuorumTracker::count_ack(Time now, const Route& route, NodeId node,
                              const LeaseAck& lease_ack) {
  Peer& peer = peers_[node];
  if (lease_ack.stamp < peer.stamp) return;
  reroute(node, route);
  peer.stamp = lease_ack.stamp;
  peer.heard_at = now;
  if (lease_ack.leader != self_ || lease_ack.version.term != replicated_->version.term) return;
  peer.holds = std::max(peer.holds, lease_ack.version);
  if (!lease_ack.echo || *lease_ack.echo <= peer.echo) return;
  peer.echo = *lease_ack.echo;
  peer.until = std::max(peer.until, after(peer.echo, lease_length(limits_)));
}

void QuorumTracker::reroute(NodeId node, const Route& route) {
  by_route_.erase(std::exchange(peers_[node].route, route));
  by_route_[route] = node;
}

/// The node sees the same, and its vote ends as soon.
void QuorumTracker::dropped(Time now, const Route& route) {
  const auto node = by_route_.extract(route);
  const auto peer = node ? peers_.find(node.mapped()) : peers_.end();
  if (peer == peers_.end() || peer->second.route != route || outcome_stands_) return;
  peer->second.until = std::min(peer->second.until, now + kReconnectWait);
  // Many may drop at once, so it assumes the worst until the next count.
  ends_at_ = std::min(ends_at_, now + kReconnectWait);
  needs_recount_ = true;
}

void QuorumTracker::remove_voter(NodeId node) {
  peers_.erase(node);
  if (outcome_stands_) return;
  const auto is_it = [node](const Voter& voter) { return voter.id == node; };
  if (std::ranges::none_of(replicated_->voters, is_it) &&
      std::ranges::none_of(replicated_->outgoing, is_it))
    return;
  ReplicatedState next = *replicated_;
  std::erase_if(next.voters, is_it);
  std::erase_if(next.outgoing, is_it);
  publish(std::move(next));
}

Time QuorumTracker::vote_ends_at(NodeId node) const {
  if (node == self_) return kNever;
  const auto found = peers_.find(node);
  return found == peers_.end() ? Time() : found->second.until;
}

std::vector<Route> QuorumTracker::routes() const {
  std::vector<Route> routes;
  for (const auto& [id, peer] : peers_) {
    if (id != self_) routes.push_back(peer.route);
  }
  std::ranges::sort(routes);
  return routes;
}

Strings QuorumTracker::unheard(Time now) const {
  Strings names;
  for (const auto* list : {&replicated_->voters, &replicated_->outgoing}) {
    for (const Voter& voter : *list) {
      if (!has_vote_of(voter.id, now) && !has(names, voter.name)) names.push_back(voter.name);
    }
  }
  return names;
}

void QuorumTracker::recount() {
  // Nodes leave once they have the outcome, and it takes no quorum to repeat it.
  if (outcome_stands_) return;
  needs_recount_ = false;
  ends_at_ = reached_by_quorum<Time>(*replicated_, [this](NodeId id) { return vote_ends_at(id); });
  const auto held_by = [this](NodeId id) {
    if (id == self_) return replicated_->version;
    const auto found = peers_.find(id);
    return found == peers_.end() ? TermVersion() : found->second.holds;
  };
  committed_ =
      begun_ && reached_by_quorum<TermVersion>(*replicated_, held_by) == replicated_->version;
  outcome_stands_ = committed_ && replicated_->record.outcome;
  if (outcome_stands_) ends_at_ = kNever;
}

void QuorumTracker::begin(Voter self, int term) {
  invariant(term > replicated_->version.term, "a term has one leader");
  begun_ = true;
  ReplicatedState next = *replicated_;
  next.leader = std::move(self);
  next.version = {term};
  publish(std::move(next));
}

void QuorumTracker::replicate(JobRecord record) {
  const JobRecord& last = replicated_->record;
  invariant(record.attempts_begun >= last.attempts_begun && record.work_done >= last.work_done &&
                (!last.outcome || record.outcome == last.outcome),
            "the job's record never goes back");
  History& history = record.history;
  if (history.size() >= early_history_->size() + kAttemptsBetweenCopies) {
    early_history_ = std::make_shared<History>(history);
    early_history_since_ = {replicated_->version.term, replicated_->version.index + 1};
  }
  record.history_from = std::max(static_cast<int>(history.size()) - 2 * kAttemptsBetweenCopies, 0);
  history.erase(history.begin(), history.begin() + record.history_from);
  ReplicatedState next = *replicated_;
  next.record = std::move(record);
  publish(std::move(next));
}

void QuorumTracker::change_voters(std::vector<Voter> voters) {
  if (!committed_) return;
  if (settled() && std::ranges::equal(voters, replicated_->voters, {}, &Voter::id, &Voter::id))
    return;
  ReplicatedState next = *replicated_;
  next.outgoing = settled() ? std::exchange(next.voters, std::move(voters)) : std::vector<Voter>();
  publish(std::move(next));
}

void QuorumTracker::publish(ReplicatedState next) {
  if (outcome_stands_) return;
  ++next.version.index;
  voter_ids_.clear();
  for (const Voter& voter : next.voters) voter_ids_.insert(voter.id);
  replicated_ = std::make_shared<ReplicatedState>(std::move(next));
  recount();
}

void QuorumTracker::grant_lease(Time now, NodeId node, Directive& directive) const {
  directive.lease = {.version = replicated_->version, .stamp = now};
  const auto found = peers_.find(node);
  const Peer peer = found == peers_.end() ? Peer() : found->second;
  if (peer.holds < replicated_->version) directive.replicated = replicated_;
  if (peer.holds < early_history_since_) directive.early_history = early_history_;
  // No lease outlasts the quorum, or a node on the smaller side could outlive its leader.
  directive.lease->lease_until =
      after(peer.stamp, std::clamp(ends_at_ - peer.heard_at, {}, lease_length(limits_)));
}

}  // namespace psrun

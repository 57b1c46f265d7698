#include "orchestrator/failover/mandate.hpp"

namespace psrun {
namespace {

/// A handover has twice as many attempts, so a node that missed one renewal lacks none.
constexpr int kAttemptsBetweenAnnals = 8;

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
Value reached_by_quorum(const Handover& handover, const auto& value_of) {
  const auto value = reached_by_quorum<Value>(handover.voters, value_of);
  if (handover.outgoing.empty()) return value;
  return std::min(value, reached_by_quorum<Value>(handover.outgoing, value_of));
}

}  // namespace

void Mandate::count_vote(const Route& route, const Beacon& vote) {
  Backer& backer = backers_[vote.node];
  backer.route = route;
  backer.until = std::max(backer.until, *vote.echo + vote_length(limits_));
}

void Mandate::count_pledge(Time now, const Route& route, NodeId node, const Pledge& pledge) {
  Backer& backer = backers_[node];
  if (pledge.stamp < backer.stamp) return;
  backer.route = route;
  backer.stamp = pledge.stamp;
  backer.heard_at = now;
  if (pledge.leader != self_ || pledge.edition.term != handover_->edition.term) return;
  backer.holds = std::max(backer.holds, pledge.edition);
  if (!pledge.echo || *pledge.echo <= backer.echo) return;
  backer.echo = *pledge.echo;
  backer.until = std::max(backer.until, after(backer.echo, lease_length(limits_)));
}

/// The node sees the same, and its pledge ends as soon.
void Mandate::dropped(Time now, const Route& route) {
  for (auto& [id, backer] : backers_) {
    if (backer.route == route) backer.until = std::min(backer.until, now + kReconnectWait);
  }
  review();
}

void Mandate::excuse(NodeId node) {
  backers_.erase(node);
  const auto is_it = [node](const Voter& voter) { return voter.id == node; };
  if (std::ranges::none_of(handover_->voters, is_it) &&
      std::ranges::none_of(handover_->outgoing, is_it))
    return;
  Handover next = *handover_;
  std::erase_if(next.voters, is_it);
  std::erase_if(next.outgoing, is_it);
  publish(std::move(next));
}

Time Mandate::backing_ends_at(NodeId node) const {
  if (node == self_) return kNever;
  const auto found = backers_.find(node);
  return found == backers_.end() ? Time() : found->second.until;
}

std::vector<Route> Mandate::routes() const {
  std::vector<Route> routes;
  for (const auto& [id, backer] : backers_) {
    if (id != self_) routes.push_back(backer.route);
  }
  std::ranges::sort(routes);
  return routes;
}

Strings Mandate::unheard(Time now) const {
  Strings names;
  for (const auto* list : {&handover_->voters, &handover_->outgoing}) {
    for (const Voter& voter : *list) {
      if (!backed_by(voter.id, now) && !has(names, voter.name)) names.push_back(voter.name);
    }
  }
  return names;
}

void Mandate::review() {
  // Nodes leave once they have the outcome, and it takes no quorum to repeat it.
  if (outcome_stands_) return;
  ends_at_ = reached_by_quorum<Time>(*handover_, [this](NodeId id) { return backing_ends_at(id); });
  const auto held_by = [this](NodeId id) {
    if (id == self_) return handover_->edition;
    const auto found = backers_.find(id);
    return found == backers_.end() ? Edition() : found->second.holds;
  };
  committed_ = begun_ && reached_by_quorum<Edition>(*handover_, held_by) == handover_->edition;
  outcome_stands_ = committed_ && handover_->chronicle.outcome;
  if (outcome_stands_) ends_at_ = kNever;
}

void Mandate::begin(Voter self, int term) {
  begun_ = true;
  Handover next = *handover_;
  next.leader = std::move(self);
  next.edition = {term};
  publish(std::move(next));
}

void Mandate::record(Chronicle chronicle) {
  History& history = chronicle.history;
  if (history.size() >= annals_->size() + kAttemptsBetweenAnnals) {
    annals_ = std::make_shared<History>(history);
    annals_since_ = {handover_->edition.term, handover_->edition.version + 1};
  }
  chronicle.history_from =
      std::max(static_cast<int>(history.size()) - 2 * kAttemptsBetweenAnnals, 0);
  history.erase(history.begin(), history.begin() + chronicle.history_from);
  Handover next = *handover_;
  next.chronicle = std::move(chronicle);
  publish(std::move(next));
}

void Mandate::move_towards(std::vector<Voter> voters) {
  if (!committed_) return;
  if (settled() && std::ranges::equal(voters, handover_->voters, {}, &Voter::id, &Voter::id))
    return;
  Handover next = *handover_;
  next.outgoing = settled() ? std::exchange(next.voters, std::move(voters)) : std::vector<Voter>();
  publish(std::move(next));
}

void Mandate::publish(Handover next) {
  if (outcome_stands_) return;
  ++next.edition.version;
  voter_ids_.clear();
  for (const Voter& voter : next.voters) voter_ids_.insert(voter.id);
  handover_ = std::make_shared<Handover>(std::move(next));
  review();
}

void Mandate::sign(Time now, NodeId node, Directive& directive) const {
  directive.grant = {.edition = handover_->edition, .stamp = now};
  const auto found = backers_.find(node);
  const Backer backer = found == backers_.end() ? Backer() : found->second;
  if (backer.holds < handover_->edition) directive.handover = handover_;
  if (backer.holds < annals_since_) directive.annals = annals_;
  // No lease outlasts the mandate, or a node on the smaller side could outlive its leader.
  directive.grant->lease_until =
      after(backer.stamp, std::clamp(ends_at_ - backer.heard_at, {}, lease_length(limits_)));
}

}  // namespace psrun

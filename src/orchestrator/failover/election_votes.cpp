// How a node without a leader finds one, or becomes one.

#include "orchestrator/failover/election.hpp"

namespace psrun {
namespace {

/// Each voter leaves this much time to the one before it, so that most terms have one candidate.
constexpr Duration kTurn = 250ms;

/// A node calls so many voters at a time. In a long list it moves on as their turns pass.
constexpr std::size_t kCalledAtOnce = 8;

}  // namespace

void Election::seek() {
  if (now_ < favourite_until_) call(favourite_.endpoint);
  if (handover() == nullptr) return;
  if (!departed_.contains(handover()->leader.id)) call(handover()->leader.endpoint);
  std::vector<Voter> voters = handover()->voters;
  voters.insert(voters.end(), handover()->outgoing.begin(), handover()->outgoing.end());
  const std::size_t first = (now_ - seeking_since_) / (kCalledAtOnce * kTurn) * kCalledAtOnce;
  for (std::size_t i = 0; i < std::min(kCalledAtOnce, voters.size()); ++i) {
    const Voter& voter = voters[(first + i) % voters.size()];
    if (!departed_.contains(voter.id)) call(voter.endpoint);
  }
}

void Election::call(const std::string& endpoint, Claim known) {
  if (endpoint != self_.endpoint && called_.emplace(endpoint, known).second)
    out_.emplace_back(action::Call{endpoint, beacon()});
}

Election::Merit Election::merit_of(const Beacon& claimant) const {
  if (handover() == nullptr) return {claimant.claim, claimant.edition, 0, claimant.node};
  const std::vector<Voter>& voters = handover()->voters;
  const auto place = voters.end() - std::ranges::find(voters, claimant.node, &Voter::id);
  return {claimant.claim, claimant.edition, place, claimant.node};
}

void Election::weigh_claim(const Beacon& claimant) {
  const bool in_office = claimant.claim == Claim::kLeader;
  if (claimant.edition < edition() || (!in_office && handover() == nullptr)) return;
  if (mandate_ && merit_of(claimant) < merit_of(beacon())) return;
  if (now_ < favourite_until_ && claimant.node != favourite_.node &&
      merit_of(claimant) < merit_of(favourite_))
    return;
  favourite_ = claimant;
  favourite_until_ = now_ + vote_length(spec_.timeouts);
  if (mandate_) bond_ = {};
  if (handover() != nullptr) await_turn();
  if (!may_back(claimant.node)) return;
  if (!in_office) return vote_for(claimant);
  follow({.node = claimant.node,
          .endpoint = claimant.endpoint,
          .ballot = claimant.edition.term,
          .until = favourite_until_});
  out_.emplace_back(action::Follow{claimant.endpoint});
}

/// A node has one vote in a term. If that is spent, its beacon tells the candidate to bid higher.
void Election::vote_for(const Beacon& candidate) {
  const bool again = bond_.node == candidate.node && bond_.ballot == candidate.ballot;
  if (!again && candidate.ballot <= ballot_) return call(candidate.endpoint);
  ballot_ = candidate.ballot;
  bond_ = {candidate.node, candidate.endpoint, ballot_, false, favourite_until_, candidate.stamp};
  if (!again) out_.emplace_back(action::Call{candidate.endpoint, beacon()});
}

/// Also ends a candidacy.
void Election::await_turn() {
  mandate_.reset();
  if (handover() == nullptr) return hold_off_founding();
  stand_at_ = seeking_since_;
  for (const Voter& voter : handover()->voters) {
    if (voter.id == self_.id) break;
    if (voter.id != handover()->leader.id && !departed_.contains(voter.id)) stand_at_ += kTurn;
  }
  stand_at_ = std::max(stand_at_, favourite_until_);
}

void Election::stand() {
  if (handover() == nullptr) {
    handover_ = std::make_shared<Handover>(Handover{.run = self_.id,
                                                    .job_id = job_id_,
                                                    .server_key = self_.server_key,
                                                    .voters = {self_.as_voter()}});
  }
  bond_ = {.node = self_.id, .endpoint = self_.endpoint, .ballot = ++ballot_};
  mandate_.emplace(self_.id, spec_.timeouts, handover_);
  beat_at_ = now_;
  excuse_the_departed();
}

void Election::count(const event::Beaconed& vote) {
  const Beacon& voter = vote.beacon;
  if (!voter.echo && voter.ballot >= ballot_) {
    ballot_ = voter.ballot;
    return stand();
  }
  if (!voter.echo || voter.ballot != ballot_) return;
  mandate_->count_vote(vote.route, voter);
  vacancy_.leases_end_at = std::max(vacancy_.leases_end_at, after(now_, voter.leases_left));
  take_office_if_backed();
}

/// One that backed a third node counts for that node until its pledge has run out.
void Election::excuse_the_departed() {
  for (const auto& [node, departure] : departed_) {
    const NodeId backed = departure.backed;
    if (backed == 0 || backed == self_.id || departed_.contains(backed) ||
        now_ >= after(departure.at, lease_length(spec_.timeouts)))
      mandate_->excuse(node);
  }
  if (!leads()) take_office_if_backed();
}

void Election::take_office_if_backed() {
  mandate_->review();
  if (now_ >= mandate_->ends_at()) return;
  vacancy_.leader = handover_->leader.id;
  mandate_->begin(self_.as_voter(), ballot_);
  bond_.in_office = true;
  ++turn_;
  called_.clear();
  seek();
  for (const Route& route : mandate_->routes())
    out_.emplace_back(action::SendToNode{route, beacon()});
}

}  // namespace psrun

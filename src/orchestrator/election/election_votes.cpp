// How a node without a leader finds one, or becomes one.

#include "orchestrator/election/election.hpp"

namespace psrun {
namespace {

/// Each voter leaves this much time to the one before it, so that most terms have one candidate.
constexpr Duration kTurn = 250ms;

/// A node calls so many voters at a time. In a long list it moves on as their turns pass.
constexpr std::size_t kCalledAtOnce = 8;

}  // namespace

void Election::seek() {
  if (now_ < best_candidate_until_) call(best_candidate_.endpoint);
  if (replicated() == nullptr) return;
  if (!departed_.contains(replicated()->leader.id)) call(replicated()->leader.endpoint);
  std::vector<Voter> voters = replicated()->voters;
  voters.insert(voters.end(), replicated()->outgoing.begin(), replicated()->outgoing.end());
  const std::size_t first = (now_ - seeking_since_) / (kCalledAtOnce * kTurn) * kCalledAtOnce;
  for (std::size_t i = 0; i < std::min(kCalledAtOnce, voters.size()); ++i) {
    const Voter& voter = voters[(first + i) % voters.size()];
    if (!departed_.contains(voter.id)) call(voter.endpoint);
  }
}

void Election::call(const std::string& endpoint, ElectionState known) {
  if (endpoint != self_.endpoint && called_.emplace(endpoint, known).second)
    out_.emplace_back(action::Call{endpoint, message()});
}

Election::Merit Election::merit_of(const ElectionMessage& candidate) const {
  if (replicated() == nullptr) return {candidate.state, candidate.version, 0, candidate.node};
  const std::vector<Voter>& voters = replicated()->voters;
  const auto place = voters.end() - std::ranges::find(voters, candidate.node, &Voter::id);
  return {candidate.state, candidate.version, place, candidate.node};
}

void Election::consider(const ElectionMessage& candidate) {
  const bool is_leader = candidate.state == ElectionState::kLeader;
  if (candidate.version < version() || (!is_leader && replicated() == nullptr)) return;
  if (quorum_ && merit_of(candidate) < merit_of(message())) return;
  if (now_ < best_candidate_until_ && candidate.node != best_candidate_.node &&
      merit_of(candidate) < merit_of(best_candidate_))
    return;
  best_candidate_ = candidate;
  best_candidate_until_ = now_ + vote_length(spec_.timeouts);
  if (quorum_) vote_ = {};
  if (replicated() != nullptr) reset_election_timer();
  if (!may_vote_for(candidate.node)) return;
  if (!is_leader) return vote_for(candidate);
  follow({.node = candidate.node,
          .endpoint = candidate.endpoint,
          .term = candidate.version.term,
          .until = best_candidate_until_});
  out_.emplace_back(action::Follow{candidate.endpoint});
}

/// A node has one vote in a term. If that is spent, its answer tells the candidate to bid higher.
void Election::vote_for(const ElectionMessage& candidate) {
  const bool again = vote_.node == candidate.node && vote_.term == candidate.term;
  if (!again && candidate.term <= term_) return call(candidate.endpoint);
  term_ = candidate.term;
  vote_ = {candidate.node, candidate.endpoint,    term_,
           false,          best_candidate_until_, candidate.stamp};
  if (!again) out_.emplace_back(action::Call{candidate.endpoint, message()});
}

/// Also ends a candidacy.
void Election::reset_election_timer() {
  quorum_.reset();
  if (replicated() == nullptr) return hold_off_founding();
  campaign_at_ = seeking_since_;
  for (const Voter& voter : replicated()->voters) {
    if (voter.id == self_.id) break;
    if (voter.id != replicated()->leader.id && !departed_.contains(voter.id)) campaign_at_ += kTurn;
  }
  campaign_at_ = std::max(campaign_at_, best_candidate_until_);
}

void Election::campaign() {
  if (replicated() == nullptr) {
    replicated_ = std::make_shared<ReplicatedState>(ReplicatedState{.run = self_.id,
                                                                    .job_id = job_id_,
                                                                    .server_key = self_.server_key,
                                                                    .voters = {self_.as_voter()}});
  }
  vote_ = {.node = self_.id, .endpoint = self_.endpoint, .term = ++term_};
  quorum_.emplace(self_.id, spec_.timeouts, replicated_);
  beat_at_ = now_;
  remove_departed_voters();
}

void Election::count(const event::ElectionHeard& vote) {
  const ElectionMessage& voter = vote.message;
  if (!voter.echo && voter.term >= term_) {
    term_ = voter.term;
    return campaign();
  }
  if (!voter.echo || voter.term != term_) return;
  quorum_->count_vote(vote.route, voter);
  last_term_.leases_end_at = std::max(last_term_.leases_end_at, after(now_, voter.leases_left));
  become_leader_if_elected();
}

/// One that backed a third node counts for that node until its vote has run out.
void Election::remove_departed_voters() {
  for (const auto& [node, departure] : departed_) {
    const NodeId voted_for = departure.voted_for;
    if (voted_for == 0 || voted_for == self_.id || departed_.contains(voted_for) ||
        now_ >= after(departure.at, lease_length(spec_.timeouts)))
      quorum_->remove_voter(node);
  }
  if (!leads()) become_leader_if_elected();
}

void Election::become_leader_if_elected() {
  quorum_->recount();
  if (now_ >= quorum_->ends_at()) return;
  last_term_.leader = replicated_->leader.id;
  quorum_->begin(self_.as_voter(), term_);
  vote_.is_leader = true;
  ++leader_changes_;
  called_.clear();
  seek();
  for (const Route& route : quorum_->routes())
    out_.emplace_back(action::SendToNode{route, message()});
}

}  // namespace psrun

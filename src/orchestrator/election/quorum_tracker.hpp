#pragma once

#include <unordered_map>
#include <unordered_set>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// What a node knows of the end of the last term, beyond the replicated state.
struct LastTerm {
  reason::LeaderLost loss;
  Cause cause;  ///< Of the end of an attempt that was running.
  NodeId leader = 0;
  Time job_born_at{};
  Time leases_end_at{};  ///< By then all have given up on that leader, and killed their processes.
  std::shared_ptr<const History> early_history = std::make_shared<History>();
};

/// Who votes for this node, as a candidate and then as the leader, and the replicated state that it
/// publishes.
///
/// A quorum is over half of the voters, or exactly half with the first. While the list changes, it
/// takes a quorum of both lists. Any two quorums thus share a node, which votes for one leader at a
/// time.
class QuorumTracker {
 public:
  QuorumTracker(NodeId self, const Timeouts& limits,
                std::shared_ptr<const ReplicatedState> inherited)
      : self_(self), limits_(limits), replicated_(std::move(inherited)) {}

  const std::shared_ptr<const ReplicatedState>& replicated() const { return replicated_; }
  const std::shared_ptr<const History>& early_history() const { return early_history_; }

  void count_vote(const Route& route, const ElectionMessage& vote);
  void count_ack(Time now, const Route& route, NodeId node, const LeaseAck& lease_ack);
  void dropped(Time now, const Route& route);

  /// Strikes out a voter that has said goodbye.
  void remove_voter(NodeId node);

  bool has_vote_of(NodeId node, Time now) const { return now < vote_ends_at(node); }
  std::vector<Route> routes() const;
  Strings unheard(Time now) const;

  /// Brings ends_at() and committed() up to date. Acks that have come since only make them too
  /// cautious.
  void recount();
  bool needs_recount() const { return needs_recount_ || !committed_; }
  /// A quick test that saves a count for each of the first votes.
  bool has_half_the_votes() const { return 2 * (peers_.size() + 1) >= replicated_->voters.size(); }
  Time ends_at() const { return ends_at_; }
  /// A quorum has been heard lately. Otherwise the silence may be this node's own deafness.
  bool fresh(Time now) const { return ends_at_ - now >= lease_length(limits_) / 2; }
  /// A quorum holds the replicated state, so every successor will.
  bool committed() const { return committed_; }
  bool settled() const { return committed_ && replicated_->outgoing.empty(); }
  bool is_voter(NodeId node) const { return voter_ids_.contains(node); }

  void begin(Voter self, int term);
  /// Takes the whole history. The replicated state, which is sent at every change, keeps only its
  /// end.
  void replicate(JobRecord record);

  /// Takes one step towards this list of voters, if the last step is committed.
  void change_voters(std::vector<Voter> voters);

  void grant_lease(Time now, NodeId node, Directive& directive) const;

 private:
  struct Peer {
    Route route;
    Time echo = Time::min();
    Time until{};
    TermVersion holds;
    Time stamp{};  ///< Of its latest report, which came at:
    Time heard_at{};
  };

  Time vote_ends_at(NodeId node) const;
  void reroute(NodeId node, const Route& route);
  void publish(ReplicatedState next);

  const NodeId self_;
  const Timeouts& limits_;
  std::shared_ptr<const ReplicatedState> replicated_;
  std::shared_ptr<const History> early_history_ = std::make_shared<History>();
  TermVersion early_history_since_;
  std::unordered_map<NodeId, Peer> peers_;
  std::unordered_map<Route, NodeId> by_route_;
  std::unordered_set<NodeId> voter_ids_;
  bool begun_ = false;
  Time ends_at_{};
  bool needs_recount_ = false;
  bool committed_ = false;
  bool outcome_stands_ = false;
};

}  // namespace psrun

#pragma once

#include "orchestrator/leader/elastic/replicator.hpp"
#include "orchestrator/leader/rank_policy.hpp"

namespace psrun {

/// A job whose size may change. Each attempt takes the nodes that are there, within the range of
/// --nnodes. A node that is lost, leaves or arrives ends the attempt, unless the Resizer can
/// see to it, but costs no restart.
class ElasticRanks final : public RankPolicy {
 public:
  ElasticRanks(const LeaderView& job, QuorumTracker& quorum) : job_(job), quorum_(quorum) {}

  /// See Replicator::take_over.
  JobRecord take_over(const NodeIdentity& self, const LastTerm& last_term);

  std::variant<NodeRecord*, Reason> admit(const Report& report) override {
    return &seating_.enlist(report.node, *report.hello, job_.now);
  }
  bool takes_nodes_back() const override { return !job_.record.outcome; }
  bool has_answered(NodeRecord& node, const Report& report) override;

  void begin_gathering(Time join_by) override;
  std::optional<Cause> deal_ranks() override;
  int seating() const override { return seatings_; }
  MissingNodes missing() const override { return seating_.shortfall(job_.now); }
  Time gathering_ends_at(Time could_start_at) const override;
  void begin_attempt(const std::vector<NodeId>& nodes) override;

  std::vector<Loss> find_losses() override;
  std::optional<Loss> check_lease(NodeRecord& node, const NodeState& state) override;
  bool ends_attempt(const Loss& loss) override;
  std::optional<Cause> node_wants_end(NodeRecord& node, const Report& report) override;
  std::optional<Cause> node_said_goodbye(const ElectionMessage& message) override;
  std::optional<Cause> take_in_newcomers() override;
  bool may_finish() const override { return shrunk_to_end_ || job_.nodes.none_is_missing(); }
  bool verdict_needs_every_node() const override { return true; }
  void restarting_after(const Cause& cause) override;

  void record_changed() override { quorum_.replicate(job_.record); }
  Time tick(bool is_heartbeat) override;
  void heartbeat() override;
  void complete(const NodeRecord& node, Directive& directive) const override;
  bool ready_to_hand_over() const override;

 private:
  std::optional<Cause> end_without_successor() const;
  bool last_call_is_over(std::size_t nodes);
  void invite(const std::vector<NodeRecord*>& nodes);
  void eject(NodeRecord& node, Time lease_ends_at);
  bool do_without(const NodeRecord& node, const NodeState& state);
  Standby standby_of(const NodeRecord& node) const;

  const LeaderView job_;
  QuorumTracker& quorum_;
  Seating seating_{job_.spec.cluster, job_.self, job_.nodes};
  Replicator replicator_{job_, seating_, quorum_};
  const Time elected_at_ = job_.now;
  Time join_by_ = after(job_.now, job_.spec.timeouts.join);
  Time last_call_ends_ = kNever;
  int seatings_ = 0;
  std::vector<NodeRecord*> invited_;
  bool shrunk_to_end_ = false;  ///< A node has gone with its work done, and its seat stays empty.
  std::optional<Cause> own_ending_;  ///< The leader's own node wants to leave.
};

}  // namespace psrun

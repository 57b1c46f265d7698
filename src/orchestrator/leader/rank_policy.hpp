#pragma once

#include "orchestrator/leader/leader_view.hpp"

namespace psrun {

/// Who gets a rank, and what it means when a node is lost, leaves or arrives. FixedRanks keeps the
/// job's size, and ElasticRanks lets it change. A Cause that is returned ends the attempt.
class RankPolicy {
 public:
  virtual ~RankPolicy() = default;

  // Nodes that come.

  /// Gives the new node's record, null if it may ask again, or the reason to refuse it.
  virtual std::variant<NodeRecord*, Reason> admit(const Report& report) = 0;
  /// Whether a node that was given up on may take part again now.
  virtual bool takes_nodes_back() const = 0;
  /// Whether what the report says is meant for this leader.
  virtual bool has_answered(NodeRecord& /*node*/, const Report& /*report*/) { return true; }

  // Before an attempt.

  /// The last attempt is over, and nodes have until `join_by` to come.
  virtual void begin_gathering(Time join_by) = 0;
  virtual std::optional<Cause> deal_ranks() = 0;
  /// How often ranks were dealt anew. An offer of ports holds for one seating.
  virtual int seating() const { return 0; }
  virtual MissingNodes missing() const = 0;
  /// When the wait for nodes ends, given the earliest time at which the attempt could start.
  virtual Time gathering_ends_at(Time could_start_at) const = 0;
  /// An attempt begins with these nodes. The record still has those of the last.
  virtual void begin_attempt(const std::vector<NodeId>& /*nodes*/) {}

  // During an attempt.

  virtual std::vector<Loss> find_losses() = 0;
  /// A node whose reports still arrive may be lost all the same.
  virtual std::optional<Loss> check_lease(NodeRecord& /*node*/, const NodeState& /*state*/) {
    return {};
  }
  virtual bool ends_attempt(const Loss& loss) = 0;
  virtual std::optional<Cause> node_wants_end(NodeRecord& node, const Report& report) = 0;
  virtual std::optional<Cause> node_said_goodbye(const ElectionMessage& /*message*/) { return {}; }
  /// Asked while all is well.
  virtual std::optional<Cause> take_in_newcomers() { return {}; }
  /// Whether the nodes that are left can finish the work alone.
  virtual bool may_finish() const = 0;
  /// Whether a failure may be the echo of a loss that would cost no restart.
  virtual bool verdict_needs_every_node() const { return false; }
  virtual void restarting_after(const Cause& /*cause*/) {}

  // For the next leader, if there can be one.

  virtual void record_changed() {}
  /// Called on every tick. Says when it needs the next.
  virtual Time tick(bool /*is_heartbeat*/) { return kNever; }
  virtual void heartbeat() {}
  /// Has the last word on each directive.
  virtual void complete(const NodeRecord& /*node*/, Directive& /*directive*/) const {}
  virtual bool ready_to_hand_over() const { return false; }
};

}  // namespace psrun

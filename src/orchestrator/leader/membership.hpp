#pragma once

#include <unordered_map>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// The coordinator's knowledge of one node.
struct NodeRecord {
  NodeId id = 0;
  Route route;
  std::optional<int> rank;
  bool claimed_rank = false;
  std::string address;
  std::string name;
  bool present = true;  ///< False once it is lost or has left.

  std::uint64_t sequence = 0;
  Time heard_at{};
  Time dropped_at = kNever;
  bool directive_queued = false;
  NodeId lost_id = 0;  ///< It had this seat and fell silent, and may have processes until the next.
  Time busy_until{};
  std::int64_t milestones_heard = 0;

  NodeState state;  ///< In the current attempt, as are the rest.
  Offer offer;
  Progress progress;
  Strings closing;
  Strings left_early;
  std::vector<Respawn> respawns;
  std::vector<ProcessRecord> records;
};

/// Who is in the job, at which rank, and whether they can still be heard.
class Membership {
 public:
  /// Rank 0 is kept for the node that shares the coordinator's process.
  Membership(const JobSpec& spec, NodeId leader);

  /// `open` says whether an empty seat may be taken now. Gives null if the node may ask again.
  std::variant<NodeRecord*, Reason> admit(const Report& report, bool open);

  /// The first of the programs that both name which is not the same as on the leader.
  std::optional<reason::OtherProgram> other_program(const Hello& hello) const;

  /// Once everyone is here, ranks those that claimed no rank by address, so that a host keeps its
  /// rank from run to run. Says whether it ranked any.
  bool assign_ranks();

  void reroute(NodeRecord& node, const Route& route);
  void dropped(Time now, const Route& route);

  /// Gives up on those that are dead or silent, and lists the ones that still had work.
  std::vector<Cause> check(Time now);
  /// The leader was held up, so nobody could be heard.
  void resume(Time now);
  Time next_check() const { return check_at_; }

  NodeRecord* find(NodeId id) const;
  NodeRecord* at_rank(int rank) const;
  std::vector<NodeRecord>& records() { return nodes_; }
  Strings collect(Strings NodeRecord::*names) const;

  /// The number of nodes that an attempt has.
  int size() const { return static_cast<int>(seats_.size()); }
  bool everyone_came() const { return nodes_.size() == seats_.size(); }
  bool complete() const {
    return everyone_came() && std::ranges::all_of(nodes_, &NodeRecord::present);
  }
  MissingNodes missing() const;

  /// Of those present.
  bool all(bool NodeState::*holds) const;
  bool any(bool NodeState::*holds) const;

 private:
  std::optional<Reason> disagreement(const Report& report) const;
  NodeRecord* vacancy(const Hello& hello);
  NodeRecord& seat(NodeRecord* vacated, NodeId id, const Hello& hello);

  const JobSpec& spec_;
  const JobDescription description_;
  const NodeId leader_;
  Programs programs_;               ///< The leader's.
  std::vector<NodeRecord> nodes_;   ///< Never reallocated.
  std::vector<NodeRecord*> seats_;  ///< By rank.
  std::unordered_map<NodeId, NodeRecord*> by_id_;
  std::unordered_map<Route, NodeRecord*> by_route_;
  Time check_at_ = kNever;
  bool ranked_ = false;
};

}  // namespace psrun

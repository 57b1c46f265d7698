#pragma once

#include <deque>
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

  // Only in an elastic job.
  bool spare = false;  ///< It has no part in this attempt. Its rank, if any, is an old one.
  bool leaving = false;
  bool cut_off = false;
  std::string endpoint;
  int wanted_rank = kMaxNodes;
  Time awaited_until = kNever;  ///< It served the last leader, and has yet to answer this one.
  Time aside_until{};
  bool said_aside = false;

  std::uint64_t sequence = 0;
  std::map<NodeId, std::uint64_t> challenged_at;  ///< Its sequence when each asked for its seat.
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
  int departures_heard = 0;
  std::vector<ProcessRecord> records;

  bool takes_part() const { return present && !spare; }
  bool usable(Time now) const { return present && !leaving && !cut_off && now >= aside_until; }
};

struct Loss {
  NodeRecord* node;
  Cause cause;
  bool had_work;
};

/// Sorts numeric addresses as numbers.
std::int64_t address_order(const std::string& address);

/// Who is in the job, at which rank, and whether they can still be heard.
class Membership {
 public:
  static constexpr std::size_t kMaxNames = 10;  ///< In a list of nodes.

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
  void drop(NodeRecord& node, Time at);

  /// Gives up on those that are dead or silent.
  std::vector<Loss> check(Time now);
  /// The leader was held up, so nobody could be heard.
  void resume(Time now);
  Time next_check() const { return check_at_; }

  NodeRecord* find(NodeId id) const;
  NodeRecord* at_rank(int rank) const;
  std::deque<NodeRecord>& records() { return nodes_; }
  Strings collect(Strings NodeRecord::*names) const;

  /// The number of nodes that an attempt has.
  int size() const { return static_cast<int>(seats_.size()); }
  bool everyone_came() const { return nodes_.size() == seats_.size(); }
  bool all_seats_taken() const {
    return everyone_came() && std::ranges::all_of(nodes_, &NodeRecord::present);
  }
  bool complete() const {
    return !seats_.empty() && std::ranges::none_of(seats_, [](const NodeRecord* node) {
      return node == nullptr || !node->takes_part();
    });
  }
  MissingNodes missing() const;

  /// When nodes that were given up on have no processes left.
  Time free_at() const;

  // In an elastic job: membership_seating.cpp.

  /// Keeps a place for a node of the last leader's, after those that have one. Null if it has.
  NodeRecord* await(const Voter& voter, Time now, Time until);
  void compare_programs_with(const Hello& own) { programs_ = own.programs; }

  /// Who would have which rank in an attempt that began now.
  std::vector<NodeRecord*> line_up(Time now);
  void reseat(const std::vector<NodeRecord*>& seats);
  void unseat_all();

  /// Goes on without a member, whose processes are dead by `lease_ends_at` and a margin.
  void eject(NodeRecord& node, Time lease_ends_at);

  /// Holds a failure or a loss against the node's host.
  void strike(Time now, NodeRecord& node);

  /// What the job lacks of its least size.
  MissingNodes shortfall(Time now) const;

  /// Of those that take part.
  bool all(bool NodeState::*holds) const;
  bool any(bool NodeState::*holds) const;

 private:
  std::optional<Reason> disagreement(const Report& report) const;
  NodeRecord& enlist(NodeId id, const Hello& hello);
  Time aside_until(const std::string& address) const;
  NodeRecord* vacancy(const Hello& hello);
  NodeRecord& seat(NodeRecord* vacated, NodeId id, const Hello& hello);

  const JobSpec& spec_;
  const JobDescription description_;
  const NodeId leader_;
  Programs programs_;  ///< The leader's.
  std::deque<NodeRecord> nodes_;
  std::vector<NodeRecord*> seats_;  ///< By rank.
  std::unordered_map<NodeId, NodeRecord*> by_id_;
  std::unordered_map<Route, NodeRecord*> by_route_;
  Time check_at_ = kNever;
  bool ranked_ = false;
  std::map<std::string, std::vector<Time>> strikes_;  ///< By address.
};

}  // namespace psrun

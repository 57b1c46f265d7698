#pragma once

#include <deque>
#include <map>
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
  Time place_kept_until{};      ///< While it has yet to answer, no later node may pass it.
  Time aside_until{};
  bool said_aside = false;
  bool is_inherited = false;  ///< It runs the last leader's attempt, and has yet to report on it.
  bool invited = false;       ///< A spare for which the running attempt has room.
  bool is_idle = false;       ///< A spare that is known to have no process of this attempt.
  bool released = false;      ///< It leaves, and its servers are needed no more.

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
  std::vector<Cause> dying;
  std::vector<Respawn> respawns;
  int departures_heard = 0;
  std::vector<ProcessRecord> records;

  void begin_attempt(int number) {
    state = {.attempt = number};
    offer = {};
    progress = {};
    closing = left_early = {};
    dying.clear();
    respawns.clear();
    departures_heard = 0;
    is_inherited = invited = is_idle = released = false;
  }
  bool takes_part() const { return present && !spare; }
  bool usable(Time now) const { return present && !leaving && !cut_off && now >= aside_until; }
};

struct Loss {
  NodeRecord* node;
  Cause cause;
  bool had_work;
  /// So it may still run its processes. Otherwise its connection closed.
  bool fell_silent = false;
};

/// Sorts numeric addresses as numbers.
std::int64_t address_order(const std::string& address);

/// The nodes that the leader knows, which of them has which rank, and whether they can still be
/// heard. A RankPolicy decides who gets a rank.
class Membership {
 public:
  static constexpr std::size_t kMaxNames = 10;  ///< In a list of nodes.

  /// The node `leader` shares the coordinator's process, and so is never lost.
  Membership(const Timeouts& limits, NodeId leader) : limits_(limits), leader_(leader) {}

  /// It takes over the record of a `lost` node, if one is given.
  NodeRecord& add(NodeRecord node, NodeRecord* lost = nullptr);
  NodeRecord* find(NodeId id) const;
  std::deque<NodeRecord>& records() { return nodes_; }
  const std::deque<NodeRecord>& records() const { return nodes_; }

  /// By rank. An empty seat is null.
  std::vector<NodeRecord*>& seats() { return seats_; }
  NodeRecord* at_rank(int rank) const;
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
  /// The same, but a seat may be vacant.
  bool none_is_missing() const {
    return std::ranges::all_of(seats_, [](auto* node) { return !node || node->takes_part(); });
  }
  bool has_inherited_attempt() const {
    return std::ranges::any_of(nodes_, &NodeRecord::is_inherited);
  }
  bool all_offered() const { return complete() && all(&NodeState::offered); }

  // Of those that take part.
  bool all(bool NodeState::*holds) const;
  bool any(bool NodeState::*holds) const;
  Strings collect(Strings NodeRecord::*names) const;

  void reroute(NodeRecord& node, const Route& route);
  void dropped(Time now, const Route& route);
  void drop(NodeRecord& node, Time at);
  /// It counts as lost unless it answers by then.
  void await(NodeRecord& node, Time until);

  /// Gives up on those that are dead or silent.
  std::vector<Loss> check(Time now);
  Time next_check() const { return check_at_; }

  /// The leader was held up, so nobody could be heard.
  void resume(Time now);

  /// When nodes that were given up on have no processes left.
  Time free_at() const;

 private:
  const Timeouts& limits_;
  const NodeId leader_;
  std::deque<NodeRecord> nodes_;
  std::vector<NodeRecord*> seats_;
  std::unordered_map<NodeId, NodeRecord*> by_id_;
  std::unordered_map<Route, NodeRecord*> by_route_;
  Time check_at_ = kNever;
};

}  // namespace psrun

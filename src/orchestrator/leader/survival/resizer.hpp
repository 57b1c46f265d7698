#pragma once

#include "orchestrator/leader/rank_policy.hpp"
#include "orchestrator/leader/survival/view_keeper.hpp"

namespace psrun {

/// Resizes a running attempt in place, if its trainers have declared that they survive that.
///
/// A node that goes leaves its seat in the plan vacant. One that has had a notice keeps the seat
/// until its servers have handed over their slots. A newcomer is invited to offer ports, and then
/// takes a vacant seat or a new one. The other nodes' processes are not touched, and keep their
/// names. A call that returns false, or gives a cause, leaves the resize to a new attempt.
class Resizer {
 public:
  Resizer(const LeaderView& job, JobRecord& record)
      : job_(job), record_(record), views_(job, record.view) {}

  ViewKeeper& views() { return views_; }

  bool goes_on_without(NodeRecord& node, const Cause& cause);

  /// Seats the invited nodes that have offered ports.
  bool takes_in(const Cause& arrival);
  void hear_spare(NodeRecord& node, const Report& report) const;

  /// Lets leaving nodes go, and gives up when rows are lost or nodes do not come.
  std::optional<Cause> advance(const RankPolicy& ranks);
  Time next_deadline() const;

  void add_to(Directive& directive, const NodeRecord& node) const;

 private:
  bool is_possible() const;
  void announce(const Cause& cause, int nodes);
  void vacate(NodeRecord& node);
  bool seat(NodeRecord& node);
  void replan(int rank, Offer offer, NodeId node);
  std::optional<Cause> release_leavers();

  const LeaderView job_;
  JobRecord& record_;
  ViewKeeper views_;
  std::vector<std::pair<NodeRecord*, Time>> leavers_;  ///< And until when slots may move off each.
  Time short_until_ = kNever;
};

}  // namespace psrun

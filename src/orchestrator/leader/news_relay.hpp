#pragma once

#include "orchestrator/leader/departure_relay.hpp"
#include "orchestrator/leader/fence_collector.hpp"
#include "orchestrator/leader/leader_view.hpp"

namespace psrun {

/// Tells every node what it needs to know of the other nodes' processes, during one attempt: which
/// roles are up, who has ended, whether a barrier is complete, and whether the job still moves.
class NewsRelay {
 public:
  explicit NewsRelay(const LeaderView& job) : job_(job) {}

  /// The record has the attempt's plan now.
  void begin() { departures_.emplace(job_.spec, job_.record.plan, job_.attempt.number); }

  /// `before` is the node's state until this report.
  void hear(NodeRecord& node, const NodeState& before, const Report& report);
  void give_up_on(const NodeRecord& node) {
    if (departures_) departures_->give_up_on(node);
  }

  /// Queues directives if there is news. Says when to call it again.
  Time publish();
  void add_to(Directive& directive, const NodeRecord& node) const;

 private:
  void publish_states();
  bool failures_stand() const;

  const LeaderView job_;
  FenceCollector fences_;
  std::optional<DepartureRelay> departures_;
  std::vector<int> roles_up_;
  Time last_sign_{};
  bool debugging_ = false;
  bool failures_stand_ = false;
};

}  // namespace psrun

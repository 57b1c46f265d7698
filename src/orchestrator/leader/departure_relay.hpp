#pragma once

#include "orchestrator/departure_ledger.hpp"
#include "orchestrator/leader/membership.hpp"

namespace psrun {

/// Passes each node's departures on to the others, during one attempt. The first goes out at once.
/// Those that follow closely go out together, or a large job would end in a message to every node
/// for every process.
class DepartureRelay {
 public:
  DepartureRelay(const JobSpec& spec, std::shared_ptr<const Plan> plan, int attempt)
      : plan_(std::move(plan)), ledger_(spec, *plan_, attempt) {
    ledger_.replan(*plan_);
  }

  void follow(const std::shared_ptr<const Plan>& plan);
  void hear(NodeRecord& node, const Report& report);
  void give_up_on(const NodeRecord& node);

  /// Says whether there is news for the nodes now.
  bool publish(Time now, Membership& nodes);
  Time next_deadline() const { return ledger_.size() > news_->total ? pause_until_ : kNever; }

  /// The same for all nodes, so that it is encoded once. Null if the node has it, or lacks the
  /// plan that names its processes.
  std::shared_ptr<const DepartureNews> news_for(const NodeRecord& node) const {
    const bool can_read = !node.state.gone && node.state.plan_version == plan_->version;
    return can_read && node.departures_heard < news_->total ? news_ : nullptr;
  }

 private:
  std::shared_ptr<const Plan> plan_;
  DepartureLedger ledger_;
  std::shared_ptr<const DepartureNews> news_ = std::make_shared<DepartureNews>();
  Time pause_until_{};
};

}  // namespace psrun

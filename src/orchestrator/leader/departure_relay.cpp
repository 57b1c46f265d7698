#include "orchestrator/leader/departure_relay.hpp"

namespace psrun {

/// A newcomer needs all that has happened.
void DepartureRelay::follow(const std::shared_ptr<const Plan>& plan) {
  if (plan == plan_) return;
  ledger_.replan(*plan);
  plan_ = plan;
  news_ = std::make_shared<DepartureNews>(DepartureNews{ledger_.size(), ledger_.after_first(0)});
}

void DepartureRelay::hear(NodeRecord& node, const Report& report) {
  node.departures_heard = report.departures_heard;
  for (const Departure& departure : report.departures) {
    if (plan_->has(departure.process) && plan_->processes[departure.process].node == node.rank)
      ledger_.add(departure);
  }
  // It may have ended before the plan reached it.
  if (report.state.gone && !report.state.has_plan) give_up_on(node);
}

void DepartureRelay::give_up_on(const NodeRecord& node) {
  if (node.rank && *node.rank < std::ssize(plan_->roster)) ledger_.give_up_on(*node.rank);
}

bool DepartureRelay::publish(Time now, Membership& nodes) {
  if (now < next_deadline()) return false;
  int known_to_all = news_->total;
  for (const NodeRecord& node : nodes.records()) {
    if (node.takes_part() && !node.state.gone)
      known_to_all = std::min(known_to_all, node.departures_heard);
  }
  news_ = std::make_shared<DepartureNews>(
      DepartureNews{ledger_.size(), ledger_.after_first(known_to_all)});
  pause_until_ = now + std::max(kDeparturePause, nodes.size() * kNewsPausePerNode);
  return true;
}

}  // namespace psrun

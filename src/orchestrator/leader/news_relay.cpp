#include "orchestrator/leader/news_relay.hpp"

namespace psrun {

void NewsRelay::hear(NodeRecord& node, const NodeState& before, const Report& report) {
  const Plan* plan = job_.record.plan.get();
  const bool at_fence =
      plan != nullptr && report.fence && node.state.fence_entered > before.fence_entered;
  if (at_fence && fences_.enter(*report.fence, *plan)) job_.tell_all();
  if (departures_) departures_->hear(node, report);
  if (node.state.plan_version != before.plan_version) job_.queue.add(node);
  if (report.quiet) last_sign_ = std::max(last_sign_, job_.now - *report.quiet);
}

Time NewsRelay::publish() {
  const JobPhase phase = job_.attempt.phase;
  if (phase == JobPhase::kRunning || phase == JobPhase::kLingering) publish_states();
  if (!departures_ || job_.record.outcome) return kNever;
  departures_->follow(job_.record.plan);
  if (!failures_stand_ && failures_stand()) {
    failures_stand_ = true;
    job_.tell_all();
  }
  if (departures_->publish(job_.now, job_.nodes)) {
    for (NodeRecord& node : job_.nodes.records()) {
      if (node.takes_part() && departures_->news_for(node)) job_.queue.add(node);
    }
  }
  return departures_->next_deadline();
}

void NewsRelay::publish_states() {
  const bool debugging = job_.nodes.any(&NodeState::debugging);
  bool news = std::exchange(debugging_, debugging) != debugging;
  const auto first = std::ranges::find_if(job_.nodes.records(), &NodeRecord::takes_part);
  if (first == job_.nodes.records().end()) return;
  for (const int role : first->state.roles_up) {
    const auto listed = [role](const std::vector<int>& up) {
      return std::ranges::count(up, role) > 0;
    };
    const auto up_there = [&](const NodeRecord& node) {
      return node.spare || listed(node.state.roles_up);
    };
    if (listed(roles_up_) || !std::ranges::all_of(job_.nodes.records(), up_there)) continue;
    roles_up_.push_back(role);
    news = true;
  }
  if (news) job_.tell_all();
}

/// Peers fail on hearing that a process is gone, so they hear it only after every node has had a
/// first look at its own. They do not wait for the verdict, which may be waiting for them.
bool NewsRelay::failures_stand() const {
  if (job_.record.work_done) return job_.record.tolerated >= job_.spec.recovery.tolerated;
  return job_.attempt.judge.has_first_evidence();
}

void NewsRelay::add_to(Directive& directive, const NodeRecord& node) const {
  if (!job_.spec.cluster.alone()) directive.quiet = job_.now - last_sign_;
  if (departures_) directive.departures = departures_->news_for(node);
  directive.departures_heard = node.state.departures;
  directive.failures_stand = failures_stand_;
  directive.debugging = debugging_;
  directive.roles_up = roles_up_;
  directive.fence = fences_.news_for(node.state);
}

}  // namespace psrun

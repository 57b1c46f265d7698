#pragma once

// When the work is done, and what follows a cause.

#include "orchestrator/leader/membership.hpp"

namespace psrun::policy {

inline bool work_is_done(const Membership& nodes) {
  return nodes.all(&NodeState::awaited_done) && nodes.complete();
}

/// The job's restart budget aside, here and below.
inline bool new_attempt_can_cure(const JobSpec& spec, const Cause& cause) {
  using enum Cause::Kind;
  return !spec.recovery.trainer_only && cause.kind != kTrouble && cause.kind != kTimeLimit &&
         cause.kind != kStopRequest;
}

inline bool restarts_alone(const JobSpec& spec, const Plan& plan, const Cause& failure) {
  const bool exited = failure.kind == Cause::Kind::kFailure || failure.kind == Cause::Kind::kVictim;
  return spec.recovery.trainer_only && exited && plan.has(failure.process) &&
         spec.roles[plan.processes[failure.process].role].trains;
}

inline bool is_clean_stop(const Cause& cause) {
  return cause.kind == Cause::Kind::kStopRequest || cause.kind == Cause::Kind::kTimeLimit;
}

/// Trainers go first, so that they can still save through their servers.
inline Order first_stop_order(const JobSpec& spec, const Plan* plan, const Cause& cause) {
  const bool of_trainer = plan != nullptr && plan->has(cause.process) &&
                          !spec.roles[plan->processes[cause.process].role].serves;
  return of_trainer || is_clean_stop(cause) ? Order::kStopTrainers : Order::kStopAll;
}

/// By then a node that has fallen silent has noticed that too, and has stopped its processes.
inline Duration lease(const Timeouts& limits) {
  return after(limits.grace, 2 * heartbeat_interval(limits) + 1s);
}

}  // namespace psrun::policy

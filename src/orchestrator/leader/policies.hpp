#pragma once

// When the work is done, and what follows a cause.

#include "orchestrator/leader/membership.hpp"

namespace psrun::policy {

/// A seat may be empty if its node left with its own work done.
inline bool work_is_done(const Membership& nodes, bool seats_may_be_empty) {
  return nodes.all(&NodeState::awaited_done) && (seats_may_be_empty || nodes.complete());
}

/// The job's restart budget aside, here and below.
inline bool new_attempt_can_cure(const JobSpec& spec, const Cause& cause) {
  using enum Cause::Kind;
  return spec.recovery.whole_job() && cause.kind != kTrouble && cause.kind != kTimeLimit &&
         cause.kind != kStopRequest;
}

/// Whether it may be restarted alone, or be tolerated.
inline bool is_one_exit(const Plan& plan, const Cause& failure) {
  const bool exited = failure.kind == Cause::Kind::kFailure || failure.kind == Cause::Kind::kVictim;
  return exited && plan.has(failure.process);
}

inline const RoleSpec& role_of(const JobSpec& spec, const Plan& plan, const Cause& failure) {
  return spec.roles[plan.processes[failure.process].role];
}

inline bool lone_restart_can_cure(const JobSpec& spec, const Plan& plan, const Cause& failure) {
  const auto* failed = std::get_if<reason::Failed>(&failure.reason);
  return spec.recovery.restarts_alone(role_of(spec, plan, failure)) &&
         (failed == nullptr || !failed->is_final);
}

/// One trainer must be left to succeed.
inline bool tolerates(const JobSpec& spec, const Plan& plan, const Cause& failure, int so_far) {
  const auto trains = [&](const PlannedProcess& process) {
    return spec.roles[process.role].trains;
  };
  return role_of(spec, plan, failure).trains && so_far < spec.recovery.tolerated &&
         failure.name != spec.end_with &&
         so_far + 1 < std::ranges::count_if(plan.processes, trains);
}

/// The process that ends the job may take with it peers that were still talking to it.
inline bool follows_the_end(const JobSpec& spec, const Cause& failure) {
  return !spec.end_with.empty() && failure.kind == Cause::Kind::kVictim;
}

inline bool is_clean_stop(const Cause& cause) {
  return cause.kind == Cause::Kind::kStopRequest || cause.kind == Cause::Kind::kTimeLimit;
}

/// Trainers go first, so that they can still save through their servers.
inline Order first_stop_order(const JobSpec& spec, const Plan* plan, const Cause& cause) {
  const bool of_trainer = plan != nullptr && plan->has(cause.process) &&
                          !spec.roles[plan->processes[cause.process].role].serves;
  return of_trainer || is_clean_stop(cause) || cause.kind == Cause::Kind::kResize ||
                 spec.builtin_servers
             ? Order::kStopTrainers
             : Order::kStopAll;
}

/// By then a node that has fallen silent has noticed that too, and has stopped its processes.
inline Duration lease(const Timeouts& limits) {
  return after(limits.grace, 2 * heartbeat_interval(limits) + 1s);
}

/// The outcome must fit into one message. Looks at all, since a new leader may inherit some whole.
inline void shorten_old_causes(History& history) {
  constexpr std::size_t kKeptWhole = 100;
  for (std::size_t attempt = 0; attempt + kKeptWhole < history.size(); ++attempt) {
    std::shared_ptr<const Cause>& old = history[attempt].cause;
    if (!old || (old->command.empty() && old->tail.empty())) continue;
    Cause brief = *old;
    brief.command = brief.tail = {};
    old = std::make_shared<Cause>(std::move(brief));
  }
}

}  // namespace psrun::policy

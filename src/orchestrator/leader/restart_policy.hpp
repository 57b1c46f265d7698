#pragma once

// What follows a failure: a restart of one process, a new attempt, or the end of the job.

#include "orchestrator/leader/leader_view.hpp"

namespace psrun::policy {

enum class Remedy : std::uint8_t { kNone, kRestartAlone, kTolerate };

/// Whether the attempt can go on after the failure of one process, and how. `holds_rows` says of a
/// built-in server that some of its rows have no other copy.
Remedy remedy_for(const LeaderView& job, const Cause& failure, bool holds_rows);

/// The job's restart budget aside.
bool new_attempt_can_cure(const JobSpec& spec, const Cause& cause);
bool may_restart(const LeaderView& job, const Cause& cause);

/// Trainers go first, so that they can still save through their servers.
Order first_stop_order(const JobSpec& spec, const Plan* plan, const Cause& cause);

/// The process that ends the job may take with it peers that were still talking to it.
inline bool follows_the_end(const JobSpec& spec, const Cause& failure) {
  return !spec.end_with.empty() && failure.kind == Cause::Kind::kVictim;
}

inline bool is_clean_stop(const Cause& cause) {
  return cause.kind == Cause::Kind::kStopRequest || cause.kind == Cause::Kind::kTimeLimit;
}

/// Whether it may be restarted alone, or be tolerated.
inline bool is_one_exit(const Plan& plan, const Cause& failure) {
  const bool exited = failure.kind == Cause::Kind::kFailure || failure.kind == Cause::Kind::kVictim;
  return exited && plan.has(failure.process);
}

}  // namespace psrun::policy

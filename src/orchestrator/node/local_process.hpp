#pragma once

#include "orchestrator/events.hpp"

namespace psrun {

/// One of a node's own processes, during one attempt.
///
///     pending -> running -> lingering -> gone
///
/// It lingers when it has exited but its group has not: a wrapper script may die at once while the
/// program under it is still saving. Only one that is restarted alone goes back to pending.
struct LocalProcess {
  enum class Phase : std::uint8_t { kPending, kRunning, kLingering, kGone };

  const Plan* plan = nullptr;
  const PlannedProcess* planned = nullptr;
  const RoleSpec* role = nullptr;
  Phase phase = Phase::kPending;
  ProcessRecord record;
  int life = 0;          ///< The restart that is running, or last ran.
  int granted_life = 0;  ///< Ahead of `life` while a restart is due.
  Time start_at{};       ///< Not before, while pending; since, afterwards.
  Time last_sign{};
  int signal_sent = 0;         ///< The strongest.
  Time kill_at = kNever;       ///< After SIGKILL: when to give up on it.
  bool must_end_well = false;  ///< It was stopped because the job had succeeded.
  bool ready = false;
  bool beats = false;
  bool blamed = false;
  Progress progress;
  std::optional<std::string> complaint;  ///< What it said with `fail`.
  Time complaint_due = kNever;
  std::optional<reason::Aborted> abort;
  std::string output;  ///< The end of it, when it complained, aborted or exited.

  ProcessId id() const { return planned->id; }
  bool running() const { return phase == Phase::kRunning; }
  bool alive() const { return running() || phase == Phase::kLingering; }

  Cause cause(Cause::Kind kind, int status, Reason reason) const;

  /// From its exit or its complaint.
  Cause failure(bool out_of_memory = false) const;
};

/// In id order.
using LocalProcesses = std::vector<LocalProcess>;

/// Null if the process is on another node.
auto* find_process(auto& processes, ProcessId id) {
  const auto found = std::ranges::lower_bound(processes, id, {}, &LocalProcess::id);
  return found != processes.end() && found->id() == id ? &*found : nullptr;
}

}  // namespace psrun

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
  bool ready = false;
  bool at_breakpoint = false;
  bool attached = false;
  Progress progress;
  std::optional<TableUsage> tables;

  /// What it last said that it does on its disk, and since when it has been at that or the like.
  struct DiskWork {
    std::string operation;  ///< Empty: none.
    Time since{};
  } disk;

  struct Liveness {
    Time last_sign{};
    bool beats = false;
    Time excused_at{};  ///< It was silent until then, but worked in a job that moved.
    Time measured_at{};
    std::int64_t cpu_nanoseconds = 0;
  } liveness;

  struct Stop {
    int signal = 0;  ///< The strongest that it was sent.
    Duration grace{};
    Time rest_at = kNever;       ///< When all of its group gets SIGTERM.
    Time kill_at = kNever;       ///< After SIGKILL: when to give up on it.
    bool must_end_well = false;  ///< It was stopped because the job had succeeded.
    bool main_ended = false;
    std::int64_t bytes_written = 0;  ///< By the middle of the grace.
    bool requested = false;          ///< By the user or a notice, so it is expected to save.
    Time killed_at{};
  } stop;

  struct Evidence {
    std::optional<std::string> complaint;  ///< What it said with `fail`.
    Time complaint_due = kNever;
    bool said_fail = false;  ///< Even while it was being stopped, when that is no complaint.
    bool is_final = false;
    std::optional<reason::Aborted> abort;
    bool out_of_memory = false;
    Bursts output;
    Time drained_at = kNever;  ///< Until then, more output may come through a filter.
    CloseOrder close_order = CloseOrder::kNoSign;
    bool exiting = false;
    bool connected = false;
    bool spoke_first = false;
    Time printed_at{};
    Time reread_at = kNever;  ///< It has printed more since the examination.
    bool dying = false;       ///< It has just printed a traceback, and still runs.
  } evidence;
  bool blamed = false;

  struct Member {
    std::optional<int> epoch;  ///< The last that it has taken up, once it has called membership().
    Time due = kNever;         ///< When it must have taken up the latest resize.
    bool in_group = false;
    std::vector<Copied> copies;
  } member;
  bool survives = false;  ///< A trainer that has called membership(), in any life.

  ProcessId id() const { return planned->id; }
  bool running() const { return phase == Phase::kRunning; }
  bool alive() const { return running() || phase == Phase::kLingering; }
  bool draining() const { return evidence.drained_at != kNever; }

  Time exited_at() const { return record.exit ? start_at + record.elapsed : kNever; }

  bool succeeded() const {
    return record.exit && record.exit->ok() && !blamed && !record.stopped_by_psrun &&
           granted_life == life;
  }

  /// Its peers can do without it for a while, and a signal has killed it.
  bool can_be_replaced() const;

  /// Nothing of it is left. It is pending again if a restart is due.
  void retire(Time now, const JobSpec& spec);

  Cause cause(Cause::Kind kind, int status, Reason reason) const;

  /// From its exit or its complaint.
  Cause failure() const;
};

/// In id order.
using LocalProcesses = std::vector<LocalProcess>;

/// Null if the process is on another node.
auto* find_process(auto& processes, ProcessId id) {
  const auto found = std::ranges::lower_bound(processes, id, {}, &LocalProcess::id);
  return found != processes.end() && found->id() == id ? &*found : nullptr;
}

}  // namespace psrun

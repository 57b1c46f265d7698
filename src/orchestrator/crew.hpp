#pragma once

#include "orchestrator/node_events.hpp"
#include "orchestrator/pmi.hpp"

namespace psrun {

/// One node's processes during one attempt: starts them, watches them, judges their exits and
/// stops them.
///
///     pending -> running -> lingering -> gone
///
/// A process lingers when it has exited but its group has not: a wrapper script may die at once
/// while the program under it is still saving. Only a trainer that is restarted alone goes back to
/// pending. Once the crew stops, or has a failure that ends the attempt, nothing more starts.
class Crew {
 public:
  enum class Phase : std::uint8_t { kPending, kRunning, kLingering, kGone };
  enum class Who : std::uint8_t { kTrainers, kEveryone };

  struct Member {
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
    std::optional<event::Spoke> complaint;
    Time complaint_due = kNever;

    bool alive() const { return phase == Phase::kRunning || phase == Phase::kLingering; }
  };

  Crew(const JobSpec& spec, std::shared_ptr<const Plan> plan, int rank, int attempt);

  void on(Time now, const event::Started& event, NodeActions& out);
  void on(Time now, const event::StartFailed& event, NodeActions& out);
  void on(Time now, const event::Exited& event, NodeActions& out);
  void on(Time now, const event::GroupEnded& event, NodeActions& out);
  void on(Time now, const event::Paused& event, NodeActions& out);
  void on(Time now, const event::Printed& event, NodeActions& out);
  void on(Time now, const event::Spoke& event, NodeActions& out);
  void on(Time now, const event::PmiRequest& event, NodeActions& out);
  void on(Time now, const event::Inspected& event, NodeActions& out);
  void on(Time now, const event::Suspended& event, NodeActions& out);

  /// Does what is due, and works out next_deadline().
  void advance(Time now, NodeActions& out);
  Time next_deadline() const { return deadline_; }

  void respawn(Time now, const Respawn& respawn, NodeActions& out);
  void pass_fence(const Fence& fence, NodeActions& out);
  void inspect(Time now, NodeActions& out);

  /// The job's work is done: from now on, ending by SIGTERM is ending normally.
  void wind_down();

  /// SIGTERM now, SIGKILL after `grace`. With `success`, a bad exit still fails the job.
  void stop(Time now, Who who, Duration grace, bool success, NodeActions& out);
  void kill(Time now, NodeActions& out);

  /// Fills in what the crew knows.
  void describe(NodeState& state) const;
  void describe(Report& report) const;

  bool anything_alive() const;
  std::vector<ProcessRecord> records() const;
  Progress progress() const;
  const std::vector<Member>& members() const { return members_; }

  /// Null if the process is on another node.
  const Member* member(ProcessId process) const;

 private:
  Member* find(ProcessId process);
  Cause cause_for(const Member& member, Cause::Kind kind, int status, std::string reason) const;
  void blame(Member& member, Cause cause);
  void judge(Time now, Member& member, const event::Exited& event);
  Cause failure_of(const Member& member, const std::optional<ExitStatus>& exit,
                   std::string_view output) const;
  void send_signal(Time now, Member& member, int signal, Duration grace, NodeActions& out);
  void retire(Time now, Member& member);
  void start_some(Time now, NodeActions& out);
  void enforce_grace(Time now, Member& member, NodeActions& out);
  void warn_of_early_servers(Time now, NodeActions& out);
  bool due(Time now, Time deadline);

  // Hangs.
  void watch(Time now, NodeActions& out);
  Time ready_deadline(const Member& member) const;
  Time stall_deadline(const Member& member) const;
  bool suspect(Time now, const Member& member) const;
  Cause hang_of(Time now, const Member& member) const;

  const JobSpec& spec_;
  std::shared_ptr<const Plan> plan_;
  int attempt_;
  std::vector<Member> members_;  ///< In id order.
  std::optional<Pmi> pmi_;
  std::vector<Cause> failures_;
  int failures_seen_ = 0;
  bool halted_ = false;
  bool winding_down_ = false;
  bool watching_ = true;
  bool suspended_ = false;
  Time resumed_at_{};
  std::optional<Time> inspected_at_;
  std::optional<std::vector<Finding>> findings_;
  Strings early_servers_;
  Time early_warning_at_ = kNever;
  Time probe_at_{};
  Time deadline_{};
};

}  // namespace psrun

#pragma once

#include "orchestrator/bootstrap/pmi1.hpp"
#include "orchestrator/node/hang_watch.hpp"
#include "orchestrator/node/start_order.hpp"

namespace psrun {

/// One node's processes during one attempt: starts them, judges their exits and stops them. Once it
/// is halted, by a stop or by a failure that ends the attempt, nothing more starts.
class ProcessSet {
 public:
  enum class Who : std::uint8_t { kTrainers, kEveryone };

  /// The plan and `out`, which takes its actions, must outlive it.
  ProcessSet(const JobSpec& spec, const Plan& plan, int rank, int attempt, Actions& out,
             const std::string& attempt_name = "psrun");

  void on(Time now, const event::Started& event);
  void on(Time now, const event::StartFailed& event);
  void on(Time now, const event::Exited& event);
  void on(Time now, const event::GroupEnded& event);
  void on(Time now, const event::MainEnded& event);
  void on(Time now, const event::Examined& event);
  void on(Time now, const event::Measured& event);
  void on(Time now, const event::UserSignal& event);
  void on(Time now, const event::Paused& event);
  void on(Time now, const event::Printed& event);
  void on(Time now, const event::Listening& event);
  void on(Time now, const event::RoleSent& event);
  void on(Time now, const event::SidecarReady& event);
  void on(Time now, const event::BootstrapRequest& event);
  void on(Time now, const event::OutputRead& event);
  void on(Time now, const event::Inspected& event);
  void on(Time now, const event::Suspended& event);
  void on(Time now, const event::Debugged& event);

  /// Takes over the result of a set-up that ran in an earlier attempt.
  void skip_setup(const ProcessRecord& earlier);

  /// What a directive says of the other nodes' processes.
  void hear(Time now, const Directive& directive);

  /// Does what is due.
  void advance(Time now);
  /// Every process has exited 0 by itself, and has left nothing running.
  bool all_succeeded() const;
  Time next_deadline() const;

  void respawn(Time now, const Respawn& respawn);
  void pass_fence(const Fence& fence);
  void inspect(Time now, Duration hang_limit);
  HangWatch& hangs() { return hangs_; }

  /// Something has failed: from now on, it keeps the evidence on every process up to date.
  void examine();

  /// Its state is not worth reporting until the evidence that it has asked for has come.
  bool examining() const { return evidence_ == Evidence::kAsked; }

  /// The job's work is done: from now on, ending by SIGTERM is ending normally.
  void wind_down() { winding_down_ = true; }

  /// SIGTERM now, SIGKILL after `grace`. With `success`, a bad exit still fails the job.
  void stop(Time now, Who who, Duration grace, bool success, bool requested = false);
  /// A restart waits for them, and freeing much pinned memory takes half a minute.
  void be_patient_with_the_killed(bool patient) { patient_ = patient; }
  void kill(Time now);

  /// Fills in what it knows.
  void describe(NodeState& state) const;
  void describe(Report& report) const;

  bool halted() const { return halted_; }
  bool anything_alive() const { return std::ranges::any_of(processes_, &LocalProcess::alive); }
  std::vector<ProcessRecord> records() const;
  Progress progress() const;
  const LocalProcesses& all() const { return processes_; }

  /// Null if there is none.
  const LocalProcess* unkillable() const { return unkillable_; }

  /// Null unless it is one of these.
  const LocalProcess* named(std::string_view name) const;

 private:
  enum class Evidence : std::uint8_t { kUnwanted, kStale, kAsked, kFresh };

  LocalProcess& at(ProcessId id) { return *find_process(processes_, id); }
  void blame(LocalProcess& process, Cause cause);
  void judge(Time now, LocalProcess& process, const event::Exited& event);
  void reassess(LocalProcess& process);
  void terminate(Time now, LocalProcess& process, Duration grace);
  void kill(Time now, LocalProcess& process);
  void tell_of_failed_stop(const LocalProcess& process, const event::Exited& event);
  void retire(Time now, LocalProcess& process);
  void start_some(Time now);
  void enforce_grace(Time now, LocalProcess& process);
  bool left_early(const LocalProcess& process) const;
  bool may_fail_alone(const LocalProcess& process) const;
  bool ends_job(const LocalProcess& process) const;
  bool debugging() const;
  Milestone milestone(Milestone::Kind kind, const LocalProcess& process) const;
  bool may_start() const { return !halted_ && !suspended_ && !awaits_sidecar_; }
  bool watching() const { return may_start() && !winding_down_ && !debugged_; }

  const JobSpec& spec_;
  const Plan& plan_;
  const int attempt_;
  Actions& out_;
  LocalProcesses processes_;
  HangWatch hangs_{spec_.timeouts, processes_};
  StartOrder order_{spec_, processes_};
  std::optional<Pmi1> bootstrap_;
  std::vector<Cause> failures_;
  int failures_seen_ = 0;
  Evidence evidence_ = Evidence::kUnwanted;
  Time evidence_since_{};
  bool awaits_sidecar_;
  bool patient_ = false;
  bool halted_ = false;
  bool stopping_ = false;
  bool winding_down_ = false;
  bool suspended_ = false;
  bool debugged_ = false;  ///< Somewhere in the job.
  const LocalProcess* unkillable_ = nullptr;
  Strings early_servers_;
  Time early_warning_at_ = kNever;
};

}  // namespace psrun

#pragma once

#include "orchestrator/bootstrap/pmi1.hpp"
#include "orchestrator/node/evidence.hpp"
#include "orchestrator/node/hang_watch.hpp"
#include "orchestrator/node/start_order.hpp"
#include "orchestrator/node/stopper.hpp"
#include "orchestrator/node/survivors.hpp"

namespace psrun {

/// One node's processes during one attempt. It starts them, hears what they say and judges their
/// exits, and passes the rest on to its Evidence, Stopper, HangWatch and Survivors. Once it is
/// halted, by a stop or by a failure that ends the attempt, nothing more starts.
class ProcessSet {
 public:
  /// The plan and `out`, which takes its actions, must outlive it.
  ProcessSet(const JobSpec& spec, const Plan& plan, int rank, int attempt, Actions& out,
             const std::string& attempt_name = "psrun");

  void on(Time now, const event::Started& event);
  void on(Time now, const event::StartFailed& event);
  void on(Time now, const event::Exited& event);
  void on(Time now, const event::GroupEnded& event);
  void on(Time /*now*/, const event::MainEnded& event) { stopper_.main_ended(at(event.process)); }
  void on(Time now, const event::Examined& event) { evidence_.examined(now, event); }
  void on(Time now, const event::Measured& event);
  void on(Time now, const event::UserSignal& event);
  void on(Time now, const event::Paused& event);
  void on(Time now, const event::Printed& event);
  void on(Time now, const event::Listening& event);
  void on(Time now, const event::RoleSent& event);
  void on(Time /*now*/, const event::SidecarReady& /*event*/) { awaits_sidecar_ = false; }
  void on(Time now, const event::BootstrapRequest& event);
  void on(Time /*now*/, const event::OutputRead& event) {
    evidence_.output_read(at(event.process), event.output);
  }
  void on(Time /*now*/, const event::Inspected& event) { hangs_.judge(event); }
  void on(Time now, const event::Suspended& event);
  void on(Time now, const event::Debugged& event);

  /// Takes over the result of a set-up that ran in an earlier attempt.
  void skip_setup(const ProcessRecord& earlier);

  /// What a directive says of the other nodes' processes.
  void hear(Time now, const Directive& directive);
  void hear(Time now, const View& view);

  /// Does what is due.
  void advance(Time now);
  /// Every process has exited 0 by itself, and has left nothing running.
  bool all_succeeded() const;
  Time next_deadline() const;

  void respawn(Time now, const Respawn& respawn);
  void pass_fence(const Fence& fence);
  /// The job's work is done: from now on, ending by SIGTERM is ending normally.
  void wind_down() { winding_down_ = true; }

  Evidence& evidence() { return evidence_; }
  Stopper& stopper() { return stopper_; }
  HangWatch& hangs() { return hangs_; }

  /// Fills in what it knows.
  void describe(NodeState& state) const;
  void describe(Report& report) const;

  bool halted() const {
    return evidence_.ends_attempt() || stopper_.has_begun() || hangs_.inspecting();
  }
  bool anything_alive() const { return std::ranges::any_of(processes_, &LocalProcess::alive); }
  std::vector<ProcessRecord> records() const;
  Progress progress() const;
  const LocalProcesses& all() const { return processes_; }

  /// Null unless it is one of these.
  const LocalProcess* named(std::string_view name) const;

 private:
  LocalProcess& at(ProcessId id) { return *find_process(processes_, id); }
  void judge(Time now, LocalProcess& process, const ExitStatus& exit);
  void start_some(Time now);
  bool ends_job(const LocalProcess& process) const;
  Milestone milestone(Milestone::Kind kind, const LocalProcess& process) const;
  bool may_start() const { return !halted() && !suspended_ && !awaits_sidecar_; }
  bool watching() const { return may_start() && !winding_down_ && !debugged_ && !is_short_; }
  void resume(Time now);

  const JobSpec& spec_;
  const Plan& plan_;
  const int attempt_;
  const int first_life_;  ///< As a restart count.
  Actions& out_;
  LocalProcesses processes_;

  Evidence evidence_{spec_, processes_, out_};
  Stopper stopper_{spec_, processes_, out_};
  HangWatch hangs_{spec_.timeouts, processes_};
  StartOrder order_{spec_, processes_};
  Survivors survivors_{spec_, processes_};
  std::optional<Pmi1> bootstrap_;

  bool awaits_sidecar_;
  bool winding_down_ = false;
  bool suspended_ = false;
  bool debugged_ = false;  ///< Somewhere in the job.
  bool is_short_ = false;  ///< The job, of nodes.
  Strings early_servers_;
  Time early_warning_at_ = kNever;
};

}  // namespace psrun

#include "orchestrator/node/process_set.hpp"

#include <csignal>

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

using Phase = LocalProcess::Phase;
using To = action::Signal::To;

/// Few enough that an early failure interrupts a large start.
constexpr int kStartsPerTurn = 8;

/// How long a process that said `fail` has to exit with a status of its own.
constexpr Duration kComplaintWait = 1s;

/// A filter that still has a failed process's output gets this long for each piece, and in all.
constexpr Duration kFilterPause = 1s;
constexpr Duration kFilterWait = 5s;

constexpr Duration kEarlyServerWarning = 2s;

bool ended_by(const ExitStatus& exit, int signal) {
  return exit.shell_status() == kExitSignalBase + signal;
}

}  // namespace

ProcessSet::ProcessSet(const JobSpec& spec, const Plan& plan, int rank, int attempt, Actions& out,
                       const std::string& attempt_name)
    : spec_(spec),
      plan_(plan),
      attempt_(attempt),
      out_(out),
      awaits_sidecar_(spec.framework->sidecar != nullptr) {
  for (const ProcessId id : plan.by_node[rank]) {
    const PlannedProcess& planned = plan.processes[id];
    processes_.push_back({&plan,
                          &planned,
                          &spec.roles[planned.role],
                          Phase::kPending,
                          {.process = id, .restarts = attempt}});
  }
  if (spec.framework->needs_bootstrap) bootstrap_.emplace(plan, rank, attempt_name);
}

const LocalProcess* ProcessSet::named(std::string_view name) const {
  const PlannedProcess* planned = plan_.find(name);
  return planned != nullptr ? find_process(processes_, planned->id) : nullptr;
}

void ProcessSet::on(Time /*now*/, const event::Started& event) {
  at(event.process).record.pid = event.pid;
  out_.emplace_back(milestone(Milestone::Kind::kProcessStarted, at(event.process)));
}

Milestone ProcessSet::milestone(Milestone::Kind kind, const LocalProcess& process) const {
  const ProcessRecord& record = process.record;
  return {kind,
          attempt_,
          plan_.roster[process.planned->node].name,
          process.planned->name,
          record.pid,
          record.exit,
          record.stopped_by_psrun};
}

void ProcessSet::skip_setup(const ProcessRecord& earlier) {
  LocalProcess& setup = processes_.back();
  setup.phase = Phase::kGone;
  setup.record = earlier;
  setup.record.process = setup.id();
}

void ProcessSet::hear(Time now, const Directive& directive) {
  order_.hear(directive.roles_up);
  if (std::exchange(debugged_, directive.debugging) && !debugged_) hangs_.resume(now);
}

void ProcessSet::on(Time /*now*/, const event::Debugged& event) {
  LocalProcess& process = at(event.process);
  if (event.at_breakpoint && !process.at_breakpoint && !event.attached)
    out_.emplace_back(job_event::AtBreakpoint{process.planned->name});
  process.at_breakpoint = event.at_breakpoint;
  process.attached = event.attached;
}

bool ProcessSet::debugging() const {
  return spec_.debug && std::ranges::any_of(processes_, [](const LocalProcess& process) {
           return process.running() && (process.at_breakpoint || process.attached);
         });
}

void ProcessSet::on(Time /*now*/, const event::StartFailed& event) {
  LocalProcess& process = at(event.process);
  process.phase = Phase::kGone;
  blame(process,
        process.cause(Cause::Kind::kTrouble, event.status, reason::NotStarted{event.reason}));
}

void ProcessSet::on(Time now, const event::Exited& event) {
  LocalProcess& process = at(event.process);
  if (!process.running()) return;
  ProcessRecord& record = process.record;
  record.exit = event.exit;
  record.elapsed = now - process.start_at;
  record.cpu = event.cpu;
  record.max_rss_bytes = event.max_rss_bytes;
  process.evidence.output = event.output;
  process.evidence.out_of_memory = event.out_of_memory;
  if (!process.blamed) judge(now, process, event);
  tell_of_failed_stop(process, event);
  if (process.blamed && event.filter_remains && !stopping_)
    process.evidence.drained_at = now + kFilterPause;
  reassess(process);
  out_.emplace_back(milestone(Milestone::Kind::kProcessExited, process));
  if (!process.blamed) process.evidence.output = {};
  if (evidence_ != Evidence::kUnwanted) evidence_ = Evidence::kStale;
  process.phase = Phase::kLingering;
  if (!event.group_remains) retire(now, process);
}

void ProcessSet::judge(Time now, LocalProcess& process, const event::Exited& event) {
  const ExitStatus& exit = event.exit;
  const bool needed = process.role->builtin && process.stop.signal == 0 && !winding_down_;
  const bool normal = (exit.ok() && !needed) || (winding_down_ && ended_by(exit, SIGTERM)) ||
                      (process.stop.signal != 0 && ended_by(exit, process.stop.signal));
  if (process.stop.signal != 0 && (normal || !process.stop.must_end_well)) return;
  const auto desertion = bootstrap_ && process.planned->world_rank
                             ? bootstrap_->desertion(process.id())
                             : std::nullopt;
  if (!normal || process.evidence.complaint) {
    process.record.stopped_by_psrun = false;
    blame(process, process.failure());
  } else if (desertion) {
    blame(process, process.cause(Cause::Kind::kDeserter, 1, *desertion));
  } else if (process.role->serves && !ends_job(process) && !winding_down_) {
    early_servers_.push_back(process.planned->name);
    early_warning_at_ = std::min(early_warning_at_, now + kEarlyServerWarning);
  }
}

bool ProcessSet::may_fail_alone(const LocalProcess& process) const {
  return spec_.recovery.restarts_alone(*process.role) ||
         (process.role->trains && spec_.recovery.tolerated > 0);
}

bool ProcessSet::ends_job(const LocalProcess& process) const {
  return spec_.end_with.empty() ? process.role->awaited : process.planned->name == spec_.end_with;
}

void ProcessSet::blame(LocalProcess& process, Cause cause) {
  const bool deserter = cause.kind == Cause::Kind::kDeserter;
  if (!deserter && !may_fail_alone(process)) halted_ = true;
  process.blamed = !deserter;
  process.evidence.complaint_due = kNever;
  ++failures_seen_;
  failures_.push_back(std::move(cause));
  if (!deserter) evidence_ = Evidence::kStale;
}

void ProcessSet::on(Time now, const event::GroupEnded& event) {
  LocalProcess& process = at(event.process);
  if (process.draining()) process.evidence.drained_at = now;
  if (process.phase == Phase::kLingering) retire(now, process);
}

void ProcessSet::on(Time now, const event::Measured& event) {
  for (const event::Usage& usage : event.usages) {
    LocalProcess& process = at(usage.process);
    LocalProcess::Stop& stop = process.stop;
    if (stop.signal == 0) hangs_.measured(now, usage);
    const bool wrote =
        std::exchange(stop.bytes_written, usage.bytes_written) != usage.bytes_written;
    // One that ignores the signal and writes nothing has nothing to save.
    if (stop.signal == SIGKILL && (wrote || !usage.ignores_sigterm)) {
      blame(process, process.cause(Cause::Kind::kFailure, kExitSignalBase + SIGKILL,
                                   reason::CutShort{stop.grace}));
    }
  }
}

void ProcessSet::on(Time /*now*/, const event::UserSignal& event) {
  for (const LocalProcess& process : processes_) {
    if (process.running() && process.role->works())
      out_.emplace_back(action::Signal{process.id(), event.signal, To::kTakers});
  }
}

void ProcessSet::retire(Time now, LocalProcess& process) {
  process.stop.rest_at = process.stop.kill_at = kNever;
  process.phase = Phase::kGone;
  if (process.granted_life > process.life) {
    process.phase = Phase::kPending;
    process.start_at = now + restart_pause(process.granted_life);
  }
}

void ProcessSet::on(Time /*now*/, const event::Paused& event) {
  const LocalProcess& process = at(event.process);
  if (suspended_ || process.stop.signal != 0) return;
  out_.emplace_back(
      job_event::ProcessPaused{process.planned->name, process.record.pid, event.signal});
}

void ProcessSet::on(Time now, const event::Printed& event) {
  LocalProcess& process = at(event.process);
  // A stack dump is output too, but no sign of life.
  if (!process.liveness.beats && !hangs_.inspecting()) process.liveness.last_sign = now;
  if (process.draining())
    process.evidence.drained_at = std::min(now + kFilterPause, process.exited_at() + kFilterWait);
}

void ProcessSet::on(Time now, const event::Listening& event) {
  at(event.process).ready = true;
  at(event.process).liveness.last_sign = now;
}

void ProcessSet::on(Time now, const event::RoleSent& event) {
  const RoleMessage& message = event.message;
  const LocalProcess* sender = named(message.name);
  // A message may outlive the process that sent it.
  if (sender == nullptr || !sender->running()) return;
  if (message.restart_count && message.restart_count != sender->record.restarts) return;
  LocalProcess& process = at(sender->id());
  // No sign of life: a server sends these however stuck its trainers are.
  if (message.word == Word::kTables) {
    process.tables = message.tables;
    return;
  }
  if (message.word == Word::kDisk) return hangs_.hear_of_disk(now, process, message.reason);
  if (message.word == Word::kWarn) {
    out_.emplace_back(job_event::RoleWarns{message.name, printable(message.reason, 1000)});
    return;
  }
  on(now, event::Listening{process.id()});
  if (message.word == Word::kBeat || message.word == Word::kProgress) process.liveness.beats = true;
  if (message.word == Word::kProgress) process.progress = message.progress;
  if (message.word != Word::kFail) return;
  process.evidence.said_fail = true;
  if (message.is_final) process.evidence.is_final = true;
  const bool stopped = process.stop.signal != 0 && !process.stop.must_end_well;
  if (process.evidence.complaint || process.blamed || stopped) return;
  process.evidence.complaint = printable(message.reason, 1000);
  process.evidence.complaint_due = now + kComplaintWait;
  out_.emplace_back(action::ReadOutput{process.id()});
}

void ProcessSet::on(Time /*now*/, const event::SidecarReady& /*event*/) { awaits_sidecar_ = false; }

void ProcessSet::on(Time /*now*/, const event::BootstrapRequest& event) {
  LocalProcess& process = at(event.process);
  auto abort = bootstrap_ ? bootstrap_->handle(event.process, event.line, out_) : std::nullopt;
  if (abort) process.evidence.said_fail = true;
  if (!abort || process.blamed || process.stop.signal != 0) return;
  process.evidence.abort = std::move(abort);
  out_.emplace_back(action::ReadOutput{process.id()});
}

void ProcessSet::on(Time /*now*/, const event::OutputRead& event) {
  LocalProcess& process = at(event.process);
  process.evidence.output = event.output;
  if (process.blamed) return reassess(process);
  if (process.evidence.abort) blame(process, process.failure());
}

void ProcessSet::on(Time /*now*/, const event::Inspected& event) { hangs_.judge(event); }

void ProcessSet::on(Time now, const event::Suspended& event) {
  if (event.suspended == std::exchange(suspended_, event.suspended)) return;
  if (!suspended_) hangs_.resume(now);
  for (const LocalProcess& process : processes_) {
    if (process.alive())
      out_.emplace_back(action::Signal{process.id(), suspended_ ? SIGSTOP : SIGCONT});
  }
}

void ProcessSet::pass_fence(const Fence& fence) {
  if (bootstrap_) bootstrap_->pass(fence, out_);
}

void ProcessSet::inspect(Time now, Duration hang_limit) {
  halted_ = true;
  hangs_.inspect(now, hang_limit, out_);
}

void ProcessSet::respawn(Time now, const Respawn& respawn) {
  const auto failure = std::ranges::find(failures_, respawn.process, &Cause::process);
  if (failure == failures_.end() || respawn.life != failure->life + 1) return;
  LocalProcess& process = at(respawn.process);
  Milestone step = milestone(
      respawn.tolerated ? Milestone::Kind::kProcessTolerated : Milestone::Kind::kProcessRestarting,
      process);
  step.cause = std::make_shared<Cause>(*failure);
  out_.insert(out_.end(),
              {step, respawn.tolerated ? JobEvent(job_event::Tolerated{*failure})
                                       : job_event::ProcessRestart{*failure, respawn.life}});
  failures_.erase(failure);
  ++failures_seen_;
  if (failures_.empty() && !halted_) evidence_ = Evidence::kUnwanted;
  evidence_since_ = {};
  process.record.tolerated = respawn.tolerated;
  if (!respawn.tolerated) process.granted_life = respawn.life;
  if (process.alive()) return kill(now, process);
  retire(now, process);
}

void ProcessSet::advance(Time now) {
  for (LocalProcess& process : processes_) {
    if (now >= process.evidence.complaint_due) blame(process, process.failure());
    if (now >= process.evidence.drained_at) {
      process.evidence.drained_at = kNever;
      ++failures_seen_;
      out_.emplace_back(action::ReadOutput{process.id()});
      evidence_ = Evidence::kStale;
    }
    enforce_grace(now, process);
  }
  if (evidence_ == Evidence::kStale && !stopping_) {
    evidence_ = Evidence::kAsked;
    out_.emplace_back(action::Examine{});
  }
  if (may_start()) start_some(now);
  if (may_start()) order_.advance(now, out_);
  if (auto hang = watching() ? hangs_.check(now, out_) : std::nullopt) {
    halted_ = true;
    ++failures_seen_;
    failures_.push_back(std::move(*hang));
  }
  if (now >= early_warning_at_) {
    early_warning_at_ = kNever;
    if (!winding_down_)
      out_.emplace_back(job_event::ServersLeft{std::exchange(early_servers_, {})});
  }
}

Time ProcessSet::next_deadline() const {
  Time first = std::min({early_warning_at_, watching() ? hangs_.next_deadline() : kNever,
                         may_start() ? order_.next_deadline() : kNever});
  for (const LocalProcess& process : processes_) {
    const bool waits = process.phase == Phase::kPending && may_start() && order_.allows(process);
    first =
        std::min({first, process.evidence.complaint_due, process.evidence.drained_at,
                  process.stop.rest_at, process.stop.kill_at, waits ? process.start_at : kNever});
  }
  return first;
}

void ProcessSet::start_some(Time now) {
  int started = 0;
  for (LocalProcess& process : processes_) {
    if (process.phase != Phase::kPending || now < process.start_at || !order_.allows(process))
      continue;
    if (started++ == kStartsPerTurn) return;
    const int life = process.granted_life;
    process = {.plan = &plan_,
               .planned = process.planned,
               .role = process.role,
               .phase = Phase::kRunning,
               .record = {.process = process.id(), .restarts = attempt_ + life},
               .life = life,
               .granted_life = life,
               .start_at = now,
               .liveness = {.last_sign = now}};
    out_.emplace_back(action::Spawn{process.id(), attempt_ + life});
  }
}

std::vector<ProcessRecord> ProcessSet::records() const {
  std::vector<ProcessRecord> records;
  for (const LocalProcess& process : processes_) records.push_back(process.record);
  return records;
}

Progress ProcessSet::progress() const {
  Progress sum;
  for (const LocalProcess& process : processes_) sum += process.progress;
  return sum;
}

}  // namespace psrun

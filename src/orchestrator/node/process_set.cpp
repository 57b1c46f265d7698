#include "orchestrator/node/process_set.hpp"

#include <csignal>

#include "orchestrator/blame.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

using Phase = LocalProcess::Phase;

/// Few enough that an early failure interrupts a large start.
constexpr int kStartsPerTurn = 8;

/// A process stuck in the kernel outlives SIGKILL; psrun must still end.
constexpr Duration kKillWait = 5s;

/// How long a process that said `fail` has to exit with a status of its own.
constexpr Duration kComplaintWait = 1s;

constexpr Duration kEarlyServerWarning = 2s;
constexpr std::size_t kFailuresOfAKind = 4;

bool ended_by(const ExitStatus& exit, int signal) {
  return exit.shell_status() == kExitSignalBase + signal;
}

}  // namespace

ProcessSet::ProcessSet(const JobSpec& spec, const Plan& plan, int rank, int attempt, Actions& out)
    : spec_(spec), plan_(plan), attempt_(attempt), out_(out) {
  for (const ProcessId id : plan.by_node[rank]) {
    const PlannedProcess& planned = plan.processes[id];
    processes_.push_back({&plan,
                          &planned,
                          &spec.roles[planned.role],
                          Phase::kPending,
                          {.process = id, .restarts = attempt}});
  }
  if (spec.framework->needs_bootstrap) bootstrap_.emplace(plan, rank);
}

const LocalProcess* ProcessSet::named(std::string_view name) const {
  const PlannedProcess* planned = plan_.find(name);
  return planned != nullptr ? find_process(processes_, planned->id) : nullptr;
}

void ProcessSet::on(Time /*now*/, const event::Started& event) {
  at(event.process).record.pid = event.pid;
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
  if (!event.exit.ok() && event.exit.signal != SIGTERM) {
    const Strings tail = tail_of(event.output);
    record.last_words = error_line(tail);
    record.victim = looks_like_victim(event.exit, tail);
  }
  process.output = event.output;
  if (!process.blamed) judge(now, process, event);
  process.output = std::string();
  process.phase = Phase::kLingering;
  if (!event.group_remains) retire(now, process);
}

void ProcessSet::judge(Time now, LocalProcess& process, const event::Exited& event) {
  const ExitStatus& exit = event.exit;
  const bool normal = exit.ok() || (winding_down_ && ended_by(exit, SIGTERM)) ||
                      (process.signal_sent != 0 && ended_by(exit, process.signal_sent));
  if (process.signal_sent != 0 && (normal || !process.must_end_well)) return;
  const auto desertion = bootstrap_ && process.planned->world_rank
                             ? bootstrap_->desertion(process.id())
                             : std::nullopt;
  if (!normal || process.complaint) {
    process.record.stopped_by_psrun = false;
    blame(process, process.failure(event.out_of_memory));
  } else if (desertion) {
    blame(process, process.cause(Cause::Kind::kDeserter, 1, *desertion));
  } else if (process.role->serves && !process.role->awaited && !winding_down_) {
    early_servers_.push_back(process.planned->name);
    early_warning_at_ = std::min(early_warning_at_, now + kEarlyServerWarning);
  }
}

void ProcessSet::blame(LocalProcess& process, Cause cause) {
  const bool deserter = cause.kind == Cause::Kind::kDeserter;
  if (!deserter && !(spec_.recovery.trainer_only && process.role->restarts_alone)) halted_ = true;
  process.blamed = !deserter;
  process.complaint_due = kNever;
  ++failures_seen_;
  // A death by a signal is seldom the echo of another, so it leads those seen with it.
  const bool by_signal = cause.exit && cause.exit->signal != 0;
  failures_.insert(by_signal ? failures_.begin() : failures_.end(), std::move(cause));
}

void ProcessSet::on(Time now, const event::GroupEnded& event) {
  if (at(event.process).phase == Phase::kLingering) retire(now, at(event.process));
}

void ProcessSet::retire(Time now, LocalProcess& process) {
  process.kill_at = kNever;
  process.phase = Phase::kGone;
  if (process.granted_life > process.life) {
    process.phase = Phase::kPending;
    process.start_at = now + restart_pause(process.granted_life);
  }
}

void ProcessSet::on(Time /*now*/, const event::Paused& event) {
  const LocalProcess& process = at(event.process);
  if (suspended_ || process.signal_sent != 0) return;
  out_.emplace_back(
      job_event::ProcessPaused{process.planned->name, process.record.pid, event.signal});
}

void ProcessSet::on(Time now, const event::Printed& event) {
  // A stack dump is output too, but no sign of life.
  if (!at(event.process).beats && !hangs_.inspecting()) at(event.process).last_sign = now;
}

void ProcessSet::on(Time now, const event::Listening& event) {
  at(event.process).ready = true;
  at(event.process).last_sign = now;
}

void ProcessSet::on(Time now, const event::RoleSent& event) {
  const RoleMessage& message = event.message;
  const LocalProcess* sender = named(message.name);
  // A message may outlive the process that sent it.
  if (sender == nullptr || !sender->running()) return;
  if (message.restart_count && message.restart_count != sender->record.restarts) return;
  LocalProcess& process = at(sender->id());
  on(now, event::Listening{process.id()});
  if (message.word == Word::kBeat || message.word == Word::kProgress) process.beats = true;
  if (message.word == Word::kProgress) process.progress = message.progress;
  const bool stopped = process.signal_sent != 0 && !process.must_end_well;
  if (message.word != Word::kFail || process.complaint || process.blamed || stopped) return;
  process.complaint = printable(message.reason, 1000);
  process.complaint_due = now + kComplaintWait;
  out_.emplace_back(action::ReadOutput{process.id()});
}

void ProcessSet::on(Time /*now*/, const event::BootstrapRequest& event) {
  LocalProcess& process = at(event.process);
  auto abort = bootstrap_ ? bootstrap_->handle(event.process, event.line, out_) : std::nullopt;
  if (!abort || process.blamed || process.signal_sent != 0) return;
  process.abort = std::move(abort);
  out_.emplace_back(action::ReadOutput{process.id()});
}

void ProcessSet::on(Time /*now*/, const event::OutputRead& event) {
  LocalProcess& process = at(event.process);
  process.output = event.output;
  if (process.abort) blame(process, process.failure());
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

void ProcessSet::inspect(Time now) {
  halted_ = true;
  hangs_.inspect(now, out_);
}

void ProcessSet::respawn(Time now, const Respawn& respawn) {
  const auto failure = std::ranges::find(failures_, respawn.process, &Cause::process);
  if (failure == failures_.end() || respawn.life != failure->life + 1) return;
  LocalProcess& process = at(respawn.process);
  out_.emplace_back(job_event::ProcessRestart{*failure, respawn.life});
  failures_.erase(failure);
  ++failures_seen_;
  process.granted_life = respawn.life;
  if (process.alive()) return send_signal(now, process, SIGKILL, kKillWait);
  retire(now, process);
}

void ProcessSet::stop(Time now, Who who, Duration grace, bool success) {
  halted_ = true;
  early_warning_at_ = kNever;
  Strings running;
  for (LocalProcess& process : processes_) {
    const bool chosen = who == Who::kEveryone || !process.role->serves;
    if (!chosen || !process.alive() || process.kill_at != kNever || process.signal_sent == SIGTERM)
      continue;
    if (process.running()) running.push_back(process.planned->name);
    process.must_end_well = success;
    send_signal(now, process, SIGTERM, grace);
  }
  if (success && !running.empty()) out_.emplace_back(job_event::WorkDone{running});
}

void ProcessSet::kill(Time now) {
  halted_ = true;
  for (LocalProcess& process : processes_) {
    if (process.alive() && process.signal_sent != SIGKILL)
      send_signal(now, process, SIGKILL, kKillWait);
  }
}

void ProcessSet::send_signal(Time now, LocalProcess& process, int signal, Duration grace) {
  process.signal_sent = signal;
  process.kill_at = after(now, grace);
  if (process.running()) process.record.stopped_by_psrun = true;
  if (!process.must_end_well) process.complaint_due = kNever;
  out_.emplace_back(action::Signal{process.id(), signal, signal == SIGTERM});
}

void ProcessSet::advance(Time now) {
  for (LocalProcess& process : processes_) {
    if (now >= process.complaint_due) blame(process, process.failure());
    if (now >= process.kill_at) enforce_grace(now, process);
  }
  if (may_start()) start_some(now);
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
  Time first = std::min(early_warning_at_, watching() ? hangs_.next_deadline() : kNever);
  for (const LocalProcess& process : processes_) {
    const bool waits = process.phase == Phase::kPending && may_start();
    first = std::min(
        {first, process.complaint_due, process.kill_at, waits ? process.start_at : kNever});
  }
  return first;
}

void ProcessSet::enforce_grace(Time now, LocalProcess& process) {
  if (process.signal_sent != SIGKILL) {
    out_.emplace_back(job_event::GraceOver{process.planned->name});
    return send_signal(now, process, SIGKILL, kKillWait);
  }
  out_.emplace_back(job_event::Unkillable{process.planned->name, process.record.pid});
  process.granted_life = process.life;
  retire(now, process);
}

void ProcessSet::start_some(Time now) {
  int started = 0;
  for (LocalProcess& process : processes_) {
    if (process.phase != Phase::kPending || now < process.start_at) continue;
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
               .last_sign = now};
    out_.emplace_back(action::Spawn{process.id(), attempt_ + life});
  }
}

void ProcessSet::describe(NodeState& state) const {
  state.awaited_done = state.all_exited = state.trainers_gone = true;
  for (const LocalProcess& process : processes_) {
    const ProcessRecord& record = process.record;
    const bool will_run = process.phase == Phase::kPending && !halted_;
    const bool done = record.exit && record.exit->ok() && !process.blamed &&
                      !record.stopped_by_psrun && process.granted_life == process.life;
    if ((process.role->awaited && !done) || process.complaint_due != kNever)
      state.awaited_done = false;
    if (will_run || process.running()) state.all_exited = false;
    if (!process.role->serves && (will_run || process.alive())) state.trainers_gone = false;
  }
  state.failures_seen = failures_seen_;
  state.inspected = hangs_.findings().has_value();
  if (!bootstrap_) return;
  state.bootstrapped = bootstrap_->used();
  state.fence_passed = bootstrap_->fences_passed();
  state.fence_entered = state.fence_passed + (bootstrap_->all_waiting() ? 1 : 0);
}

void ProcessSet::describe(Report& report) const {
  std::map<Cause::Kind, std::size_t> taken;
  for (const Cause& failure : failures_) {
    if (++taken[failure.kind] <= kFailuresOfAKind) report.failures.push_back(failure);
  }
  if (hangs_.findings()) report.findings = *hangs_.findings();
  if (bootstrap_) report.fence = bootstrap_->waiting_fence();
  report.progress = progress();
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

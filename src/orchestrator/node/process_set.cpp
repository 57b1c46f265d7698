#include "orchestrator/node/process_set.hpp"

#include <csignal>

#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

using Phase = LocalProcess::Phase;
using To = action::Signal::To;

/// Few enough that an early failure interrupts a large start.
constexpr int kStartsPerTurn = 8;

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
      first_life_(attempt + plan.roster[rank].lives_before),
      out_(out),
      awaits_sidecar_(spec.framework->sidecar != nullptr) {
  for (const ProcessId id : plan.by_node[rank]) {
    const PlannedProcess& planned = plan.processes[id];
    processes_.push_back({&plan,
                          &planned,
                          &spec.roles[planned.role],
                          Phase::kPending,
                          {.process = id, .restarts = first_life_}});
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
  if (std::exchange(debugged_, directive.debugging) && !debugged_) resume(now);
}

void ProcessSet::hear(Time now, const View& view) {
  survivors_.hear(now, view);
  if (std::exchange(is_short_, view.is_short) && !is_short_) resume(now);
}

void ProcessSet::resume(Time now) {
  hangs_.resume(now);
  survivors_.resume(now);
}

void ProcessSet::on(Time /*now*/, const event::Debugged& event) {
  LocalProcess& process = at(event.process);
  if (event.at_breakpoint && !process.at_breakpoint && !event.attached)
    out_.emplace_back(job_event::AtBreakpoint{process.planned->name});
  process.at_breakpoint = event.at_breakpoint;
  process.attached = event.attached;
}

void ProcessSet::on(Time /*now*/, const event::StartFailed& event) {
  LocalProcess& process = at(event.process);
  process.phase = Phase::kGone;
  evidence_.blame(process, process.cause(Cause::Kind::kTrouble, event.status,
                                         reason::NotStarted{event.reason}));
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
  if (!process.blamed) judge(now, process, event.exit);
  stopper_.exited(process, event);
  evidence_.exited(now, process, event.filter_remains && !stopper_.has_begun());
  out_.emplace_back(milestone(Milestone::Kind::kProcessExited, process));
  process.phase = Phase::kLingering;
  if (!event.group_remains) process.retire(now, spec_);
}

void ProcessSet::judge(Time now, LocalProcess& process, const ExitStatus& exit) {
  const bool needed = process.role->builtin && process.stop.signal == 0 && !winding_down_;
  const bool normal = (exit.ok() && !needed) || (winding_down_ && ended_by(exit, SIGTERM)) ||
                      (process.stop.signal != 0 && ended_by(exit, process.stop.signal));
  if (process.stop.signal != 0 && (normal || !process.stop.must_end_well)) return;
  const auto desertion = bootstrap_ && process.planned->world_rank
                             ? bootstrap_->desertion(process.id())
                             : std::nullopt;
  if (!normal || process.evidence.complaint) {
    process.record.stopped_by_psrun = false;
    evidence_.blame(process, survivors_.excuse(process).value_or(process.failure()));
  } else if (desertion) {
    evidence_.blame(process, process.cause(Cause::Kind::kDeserter, 1, *desertion));
  } else if (process.role->serves && !ends_job(process) && !winding_down_) {
    early_servers_.push_back(process.planned->name);
    early_warning_at_ = std::min(early_warning_at_, now + kEarlyServerWarning);
  }
}

bool ProcessSet::ends_job(const LocalProcess& process) const {
  return spec_.ends_job(process.planned->role, process.planned->name);
}

void ProcessSet::on(Time now, const event::GroupEnded& event) {
  LocalProcess& process = at(event.process);
  if (process.draining()) process.evidence.drained_at = now;
  if (process.phase == Phase::kLingering) process.retire(now, spec_);
}

void ProcessSet::on(Time now, const event::Measured& event) {
  for (const event::Usage& usage : event.usages) {
    LocalProcess& process = at(usage.process);
    if (process.stop.signal == 0) hangs_.measured(now, usage);
    if (auto failure = Stopper::measured(process, usage))
      evidence_.blame(process, std::move(*failure));
  }
}

void ProcessSet::on(Time /*now*/, const event::UserSignal& event) {
  for (const LocalProcess& process : processes_) {
    if (process.running() && process.role->works())
      out_.emplace_back(action::Signal{process.id(), event.signal, To::kTakers});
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
  evidence_.printed(now, process);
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
  if (message.word >= Word::kMember) return survivors_.hear(now, process, message);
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
  evidence_.complained(now, process, message.reason);
}

void ProcessSet::on(Time /*now*/, const event::BootstrapRequest& event) {
  LocalProcess& process = at(event.process);
  auto abort = bootstrap_ ? bootstrap_->handle(event.process, event.line, out_) : std::nullopt;
  if (abort) process.evidence.said_fail = true;
  if (!abort || process.blamed || process.stop.signal != 0) return;
  process.evidence.abort = std::move(abort);
  out_.emplace_back(action::ReadOutput{process.id()});
}

void ProcessSet::on(Time now, const event::Suspended& event) {
  if (event.suspended == std::exchange(suspended_, event.suspended)) return;
  if (!suspended_) resume(now);
  for (const LocalProcess& process : processes_) {
    if (process.alive())
      out_.emplace_back(action::Signal{process.id(), suspended_ ? SIGSTOP : SIGCONT});
  }
}

void ProcessSet::pass_fence(const Fence& fence) {
  if (bootstrap_) bootstrap_->pass(fence, out_);
}

void ProcessSet::respawn(Time now, const Respawn& respawn) {
  const std::optional<Cause> failure = evidence_.withdraw(respawn.process, respawn.life - 1);
  if (!failure) return;
  if (!halted()) evidence_.stand_down();
  LocalProcess& process = at(respawn.process);
  Milestone step = milestone(
      respawn.tolerated ? Milestone::Kind::kProcessTolerated : Milestone::Kind::kProcessRestarting,
      process);
  step.cause = std::make_shared<Cause>(*failure);
  out_.insert(out_.end(),
              {step, respawn.tolerated ? JobEvent(job_event::Tolerated{*failure})
                                       : job_event::ProcessRestart{*failure, respawn.life}});
  process.record.tolerated = respawn.tolerated;
  if (!respawn.tolerated) process.granted_life = respawn.life;
  process.alive() ? stopper_.kill(now, process) : process.retire(now, spec_);
}

void ProcessSet::advance(Time now) {
  for (LocalProcess& process : processes_) {
    evidence_.advance(now, process);
    stopper_.advance(now, process);
  }
  if (!stopper_.has_begun()) evidence_.refresh(now);
  if (may_start()) start_some(now);
  if (may_start()) order_.advance(now, out_);
  if (auto hang = watching() ? hangs_.check(now, out_) : std::nullopt)
    evidence_.add_hang(std::move(*hang));
  if (auto late = watching() ? survivors_.check(now) : std::nullopt)
    evidence_.add_hang(std::move(*late));
  if (now >= early_warning_at_) {
    early_warning_at_ = kNever;
    if (!winding_down_ && !stopper_.has_begun())
      out_.emplace_back(job_event::ServersLeft{std::exchange(early_servers_, {})});
  }
}

Time ProcessSet::next_deadline() const {
  Time first =
      std::min({early_warning_at_,
                watching() ? std::min(hangs_.next_deadline(), survivors_.next_deadline()) : kNever,
                may_start() ? order_.next_deadline() : kNever});
  for (const LocalProcess& process : processes_) {
    const bool waits = process.phase == Phase::kPending && may_start() && order_.allows(process);
    first = std::min({first, process.evidence.complaint_due, process.evidence.drained_at,
                      process.evidence.reread_at, process.stop.rest_at, process.stop.kill_at,
                      waits ? process.start_at : kNever});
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
               .record = {.process = process.id(), .restarts = first_life_ + life},
               .life = life,
               .granted_life = life,
               .start_at = now,
               .liveness = {.last_sign = now},
               .survives = process.survives};
    out_.emplace_back(action::Spawn{process.id(), first_life_ + life});
  }
}

bool ProcessSet::all_succeeded() const {
  return std::ranges::all_of(processes_, [](const LocalProcess& process) {
    return process.succeeded() && !process.alive();
  });
}

void ProcessSet::describe(NodeState& state) const {
  state.all_succeeded = all_succeeded();
  state.awaited_done = state.all_exited = state.trainers_gone = true;
  for (const LocalProcess& process : processes_) {
    const bool will_run = process.phase == Phase::kPending && !halted();
    const bool done = process.succeeded() || process.record.tolerated;
    const bool may_yet_fail = process.evidence.complaint_due != kNever || process.draining();
    if ((ends_job(process) && !done) || may_yet_fail) state.awaited_done = false;
    const bool runs = process.running() && !(winding_down_ && process.role->builtin);
    if (will_run || runs || process.draining()) state.all_exited = false;
    if (!process.role->serves && (will_run || process.alive())) state.trainers_gone = false;
    if (process.running() && (process.at_breakpoint || process.attached)) state.debugging = true;
  }
  evidence_.describe(state);
  survivors_.describe(state);
  state.halted = halted();
  state.roles_up = order_.up_here();
  state.inspected = hangs_.findings().has_value();
  if (!bootstrap_) return;
  state.bootstrapped = bootstrap_->used();
  state.fence_passed = bootstrap_->fences_passed();
  state.fence_entered = state.fence_passed + (bootstrap_->all_waiting() ? 1 : 0);
}

void ProcessSet::describe(Report& report) const {
  evidence_.describe(report);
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

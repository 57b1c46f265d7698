#include "orchestrator/node/stopper.hpp"

#include <csignal>

#include "orchestrator/blame/last_words.hpp"

namespace psrun {
namespace {

using To = action::Signal::To;

/// A process stuck in the kernel outlives SIGKILL; psrun must still end.
constexpr Duration kKillWait = 5s;
constexpr Duration kKillWaitForRestart = 90s;

}  // namespace

void Stopper::stop(Time now, Who who, Duration grace, bool success, bool requested) {
  has_begun_ = true;
  Strings running;
  for (LocalProcess& process : processes_) {
    const bool chosen = who == Who::kEveryone || !process.role->serves;
    if (!chosen || !process.alive() || process.stop.kill_at != kNever ||
        process.stop.signal == SIGTERM)
      continue;
    if (process.running()) running.push_back(process.planned->name);
    process.stop.must_end_well = success;
    terminate(now, process, grace);
    process.stop.requested = requested;
  }
  if (success && !running.empty()) out_.emplace_back(job_event::WorkDone{running});
}

/// Its helpers, such as data loaders, stay until the main process has gone or half the grace is
/// over.
void Stopper::terminate(Time now, LocalProcess& process, Duration grace) {
  LocalProcess::Stop& stop = process.stop;
  stop = {SIGTERM,
          grace,
          grace == kNever ? kNever : now + grace / 2,
          after(now, grace),
          stop.must_end_well,
          !process.running()};
  if (process.running()) process.record.stopped_by_psrun = true;
  if (!stop.must_end_well) process.evidence.complaint_due = kNever;
  out_.emplace_back(
      action::Signal{process.id(), SIGTERM, stop.main_ended ? To::kHelpers : To::kMain});
}

void Stopper::main_ended(LocalProcess& process) {
  process.stop.main_ended = true;
  out_.emplace_back(action::Signal{process.id(), SIGTERM, To::kHelpers});
}

/// A save that fails is no cause, since the job ends or goes on regardless, but the user counts on
/// it.
void Stopper::exited(const LocalProcess& process, const event::Exited& event) {
  const int status = event.exit.shell_status();
  const bool as_told = status == 0 || status == kExitSignalBase + SIGTERM ||
                       status == kExitSignalBase + SIGINT || process.stop.signal == SIGKILL;
  if (!process.stop.requested || process.blamed || as_told) return;
  const Strings tail = tail_of(since_healthy(event.output));
  if (loss_in(event.exit, tail) == Words::kNone)
    out_.emplace_back(job_event::FailedToStop{process.planned->name, event.exit, error_line(tail)});
}

std::optional<Cause> Stopper::measured(LocalProcess& process, const event::Usage& usage) {
  LocalProcess::Stop& stop = process.stop;
  const bool wrote = std::exchange(stop.bytes_written, usage.bytes_written) != usage.bytes_written;
  // One that ignores the signal and writes nothing has nothing to save.
  if (stop.signal != SIGKILL || (!wrote && usage.ignores_sigterm)) return std::nullopt;
  return process.cause(Cause::Kind::kFailure, kExitSignalBase + SIGKILL,
                       reason::CutShort{stop.grace});
}

void Stopper::advance(Time now, LocalProcess& process) {
  LocalProcess::Stop& stop = process.stop;
  const bool may_be_saving = stop.must_end_well &&
                             (process.role->serves || !spec_.end_with.empty()) &&
                             !stop.main_ended && !process.blamed;
  if (now >= stop.rest_at) {
    stop.rest_at = kNever;
    if (may_be_saving) out_.emplace_back(action::Measure{{process.id()}});
    out_.emplace_back(action::Signal{process.id(), SIGTERM, To::kRest});
  } else if (now >= stop.kill_at && stop.signal != SIGKILL) {
    out_.emplace_back(job_event::GraceOver{process.planned->name});
    if (may_be_saving)
      out_.insert(out_.end(), {action::ReadOutput{process.id()}, action::Measure{{process.id()}}});
    kill(now, process);
  } else if (now >= stop.kill_at && patient_ && now < stop.killed_at + kKillWaitForRestart) {
    if (stop.kill_at == stop.killed_at + kKillWait) {
      out_.emplace_back(
          job_event::SlowToDie{process.planned->name, process.record.pid, kKillWaitForRestart});
    }
    stop.kill_at = now + 1s;
  } else if (now >= stop.kill_at) {
    out_.emplace_back(job_event::Unkillable{process.planned->name, process.record.pid});
    unkillable_ = &process;
    process.granted_life = process.life;
    process.retire(now, spec_);
  }
}

void Stopper::kill_all(Time now) {
  has_begun_ = true;
  for (LocalProcess& process : processes_) {
    if (process.alive() && process.stop.signal != SIGKILL) kill(now, process);
  }
}

void Stopper::kill(Time now, LocalProcess& process) {
  process.stop.signal = SIGKILL;
  process.stop.rest_at = kNever;
  process.stop.killed_at = now;
  process.stop.kill_at = now + kKillWait;
  if (process.running()) process.record.stopped_by_psrun = true;
  if (!process.stop.must_end_well) process.evidence.complaint_due = kNever;
  out_.emplace_back(action::Signal{process.id(), SIGKILL});
}

}  // namespace psrun

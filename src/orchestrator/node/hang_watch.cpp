#include "orchestrator/node/hang_watch.hpp"

#include <csignal>

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/blame/stuck.hpp"

namespace psrun {
namespace {

constexpr Duration kProbeInterval = 100ms;
constexpr std::size_t kMaxFindings = 256;
constexpr std::size_t kFindingsKeptWhole = 8;

}  // namespace

Time HangWatch::ready_deadline(const LocalProcess& process) const {
  // A role of the user's own, such as a dashboard, has no way to be ready.
  const bool watched = !process.ready && (process.role->serves || process.role->awaited);
  return watched ? after(std::max(process.start_at, resumed_at_), limits_.ready) : kNever;
}

Time HangWatch::stall_deadline(const LocalProcess& process) const {
  const Time since = std::max(process.liveness.last_sign, process.liveness.excused_at);
  return process.role->works() ? after(since, limits_.stall) : kNever;
}

Time HangWatch::measure_at(const LocalProcess& process) const {
  const Time deadline = stall_deadline(process);
  const Time half_way = deadline == kNever ? kNever : deadline - limits_.stall / 2;
  return process.liveness.measured_at < half_way ? half_way : deadline;
}

void HangWatch::measured(Time now, const event::Usage& usage) {
  LocalProcess& process = *find_process(processes_, usage.process);
  LocalProcess::Liveness& life = process.liveness;
  const bool worked =
      std::exchange(life.cpu_nanoseconds, usage.cpu_nanoseconds) != usage.cpu_nanoseconds;
  if (worked && !life.beats && now >= stall_deadline(process))
    life.excused_at = std::min(now, std::max(last_sign(), sign_elsewhere_));
  life.measured_at = now;
}

Time HangWatch::last_sign() const {
  Time latest{};
  for (const LocalProcess& process : processes_)
    latest = std::max(latest, process.liveness.last_sign);
  return latest;
}

std::optional<Cause> HangWatch::check(Time now, Actions& out) {
  action::ProbeListeners probe;
  action::Measure measure;
  for (const LocalProcess& process : processes_) {
    if (!process.running() || process.blamed) continue;
    if (now >= ready_deadline(process) || process.liveness.measured_at >= stall_deadline(process))
      return hang_of(now, process);
    if (now >= measure_at(process)) measure.processes.push_back(process.id());
    if (process.role->serves && ready_deadline(process) != kNever)
      probe.processes.push_back(process.id());
  }
  if (!measure.processes.empty()) out.emplace_back(std::move(measure));
  if (!probe.processes.empty() && now >= probe_at_) {
    out.emplace_back(std::move(probe));
    probe_at_ = now + kProbeInterval;
  }
  return std::nullopt;
}

Time HangWatch::next_deadline() const {
  Time first = kNever;
  for (const LocalProcess& process : processes_) {
    if (!process.running() || process.blamed) continue;
    const bool probed = process.role->serves && ready_deadline(process) != kNever;
    first = std::min(
        {first, ready_deadline(process), measure_at(process), probed ? probe_at_ : kNever});
  }
  return first;
}

void HangWatch::resume(Time now) {
  resumed_at_ = now;
  for (LocalProcess& process : processes_) process.liveness.last_sign = process.disk.since = now;
}

void HangWatch::hear_of_disk(Time now, LocalProcess& process, const std::string& operation) const {
  if (inspecting()) return;
  if (process.disk.operation.empty()) process.disk.since = now;
  process.disk.operation = printable(operation, 1000);
}

/// Those who wait for a hung process fall silent a little after it, so half the limit is enough.
/// Without a limit, peers have timed out, and any rank may be the absent one.
bool HangWatch::suspect(Time now, const LocalProcess& process) const {
  if (passed_limit_ == 0s) return !process.role->serves && !process.evidence.dying;
  const auto near = [now](Time deadline, Duration limit) {
    return deadline != kNever && deadline - limit / 2 <= now;
  };
  return near(ready_deadline(process), limits_.ready) ||
         near(stall_deadline(process), limits_.stall);
}

Cause HangWatch::hang_of(Time now, const LocalProcess& process) const {
  Reason why =
      reason::Stalled{limits_.stall, std::max<Duration>(now - process.liveness.last_sign, 0s),
                      process.liveness.beats};
  if (ready_deadline(process) < stall_deadline(process))
    why = reason::NotReady{limits_.ready, process.role->serves};
  return process.cause(Cause::Kind::kHang, kExitTimedOut, std::move(why));
}

void HangWatch::inspect(Time now, Duration limit, Actions& out) {
  if (inspected_at_) return;
  inspected_at_ = now;
  passed_limit_ = limit;
  action::Inspect request;
  for (LocalProcess& process : processes_) {
    if (!process.running() || process.evidence.dying) continue;
    request.processes.push_back(process.id());
    if (suspect(now, process)) request.suspects.push_back(process.id());
    // Taking stacks ends some processes, and their peers may follow. None of that is a failure.
    if (process.stop.signal == 0) process.stop.signal = SIGABRT;
    process.record.stopped_by_psrun = true;
  }
  out.emplace_back(std::move(request));
}

void HangWatch::judge(const event::Inspected& event) {
  if (!inspected_at_) return;
  std::vector<Finding> findings;
  for (const event::Observation& seen : event.observations) {
    const LocalProcess* process = find_process(processes_, seen.process);
    if (process == nullptr) continue;
    Finding finding{.state = seen.state,
                    .wait_point = seen.wait_point,
                    .stack = parse_python_stack(seen.stack_dump),
                    .silent = std::max<Duration>(*inspected_at_ - process->liveness.last_sign, 0s),
                    .serves = process->role->serves};
    // Its peers fell silent a little before they asked it for the work, so half the limit will do.
    const Duration on_disk = *inspected_at_ - process->disk.since;
    const bool stuck =
        !process->disk.operation.empty() && passed_limit_ > 0s && on_disk >= passed_limit_ / 2;
    if (!finding.frozen() && !stuck && !suspect(*inspected_at_, *process)) continue;
    finding.cause = hang_of(*inspected_at_, *process);
    finding.cause.exit.reset();
    finding.cause.tail = tail_of(since_healthy(seen.output));
    if (finding.frozen()) {
      finding.cause.reason = reason::Frozen{};
    } else if (stuck) {
      finding.cause.reason = reason::StuckOnDisk{process->disk.operation, on_disk};
      finding.silent = on_disk;
    }
    findings.push_back(std::move(finding));
  }
  rank_findings(findings);
  findings.resize(std::min(findings.size(), kMaxFindings));
  for (std::size_t i = kFindingsKeptWhole; i < findings.size(); ++i)
    findings[i].cause.command = findings[i].cause.tail = {};
  findings_ = std::move(findings);
}

}  // namespace psrun

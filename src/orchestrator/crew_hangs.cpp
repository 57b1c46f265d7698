// The part of Crew that notices a process that never gets ready or falls silent.

#include <csignal>

#include "orchestrator/blame.hpp"
#include "orchestrator/crew.hpp"

namespace psrun {
namespace {

constexpr Duration kProbeInterval = 100ms;
constexpr std::size_t kMaxFindings = 24;

}  // namespace

void Crew::on(Time now, const event::Printed& event, NodeActions& /*out*/) {
  Member* member = find(event.process);
  // A stack dump is output too, but no sign of life.
  if (member != nullptr && !member->beats && !inspected_at_) member->last_sign = now;
}

void Crew::on(Time now, const event::Suspended& event, NodeActions& out) {
  if (event.suspended == suspended_) return;
  for (Member& member : members_) {
    if (!member.alive()) continue;
    if (suspended_) member.last_sign = now;
    out.emplace_back(action::Signal{member.planned->id, event.suspended ? SIGSTOP : SIGCONT});
  }
  if (suspended_) resumed_at_ = now;
  suspended_ = event.suspended;
}

Time Crew::ready_deadline(const Member& member) const {
  // A role of the user's own, such as TensorBoard, has no way to be ready.
  const bool watched = !member.ready && (member.role->serves || member.role->awaited);
  return watched ? after(std::max(member.start_at, resumed_at_), spec_.timeouts.ready) : kNever;
}

Time Crew::stall_deadline(const Member& member) const {
  const bool watched = member.role->awaited && !member.role->serves;
  return watched ? after(member.last_sign, spec_.timeouts.stall) : kNever;
}

void Crew::watch(Time now, NodeActions& out) {
  if (!watching_ || halted_ || suspended_) return;
  std::vector<ProcessId> unheard_servers;
  for (Member& member : members_) {
    if (member.phase != Phase::kRunning || member.blamed) continue;
    if (due(now, std::min(ready_deadline(member), stall_deadline(member)))) {
      halted_ = true;
      ++failures_seen_;
      failures_.push_back(hang_of(now, member));
      return;
    }
    if (member.role->serves && ready_deadline(member) != kNever) {
      unheard_servers.push_back(member.planned->id);
    }
  }
  if (!unheard_servers.empty() && due(now, probe_at_)) {
    out.emplace_back(action::ProbeListeners{std::move(unheard_servers)});
    probe_at_ = now + kProbeInterval;
    due(now, probe_at_);
  }
}

/// Those who wait for a hung process fall silent a little after it, so half the limit is enough.
bool Crew::suspect(Time now, const Member& member) const {
  const auto near = [now](Time deadline, Duration limit) {
    return deadline != kNever && deadline - limit / 2 <= now;
  };
  return near(ready_deadline(member), spec_.timeouts.ready) ||
         near(stall_deadline(member), spec_.timeouts.stall);
}

Cause Crew::hang_of(Time now, const Member& member) const {
  std::string reason;
  std::string remedy;
  if (ready_deadline(member) < stall_deadline(member)) {
    reason = cat("was not ready within --ready_timeout (", format_duration(spec_.timeouts.ready),
                 "): it ", member.role->serves ? "does not listen on its port" : "never said so");
    remedy = "a role is ready once it runs `psctl notify ready` or, as a server, listens";
  } else {
    reason = cat("stalled: no ", member.beats ? "beat" : "output", " for ",
                 format_duration(now - member.last_sign), ", with --stall_timeout at ",
                 format_duration(spec_.timeouts.stall));
  }
  Cause cause = cause_for(member, Cause::Kind::kHang, kExitTimedOut, std::move(reason));
  cause.remedy = std::move(remedy);
  return cause;
}

void Crew::inspect(Time now, NodeActions& out) {
  if (inspected_at_) return;
  inspected_at_ = now;
  halted_ = true;
  action::Inspect request;
  for (Member& member : members_) {
    if (member.phase != Phase::kRunning) continue;
    request.processes.push_back(member.planned->id);
    if (suspect(now, member)) request.suspects.push_back(member.planned->id);
    // Taking stacks ends some processes, and their peers may follow. None of that is a failure.
    if (member.signal_sent == 0) member.signal_sent = SIGABRT;
    member.record.stopped_by_psrun = true;
  }
  out.emplace_back(std::move(request));
}

void Crew::on(Time /*now*/, const event::Inspected& event, NodeActions& /*out*/) {
  if (!inspected_at_) return;
  std::vector<Finding> findings;
  for (const event::Observation& seen : event.observations) {
    const Member* member = find(seen.process);
    if (member == nullptr) continue;
    Finding finding{.state = seen.state,
                    .wait_point = seen.wait_point,
                    .stack = parse_python_stack(seen.stack_dump),
                    .silent = std::max(*inspected_at_ - member->last_sign, Duration(0)),
                    .serves = member->role->serves};
    if (!finding.frozen() && !suspect(*inspected_at_, *member)) continue;
    finding.cause = hang_of(*inspected_at_, *member);
    finding.cause.exit.reset();
    finding.cause.tail = tail_of(seen.output);
    if (finding.frozen()) {
      finding.cause.reason = "is frozen (stopped by a signal or a debugger), and the job stalled";
      finding.cause.remedy.clear();
    }
    findings.push_back(std::move(finding));
  }
  rank_findings(findings);
  findings.resize(std::min(findings.size(), kMaxFindings));
  findings_ = std::move(findings);
}

}  // namespace psrun

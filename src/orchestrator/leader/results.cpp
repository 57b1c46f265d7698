#include "orchestrator/leader/results.hpp"

#include <set>

#include "orchestrator/leader/restart_policy.hpp"

namespace psrun {

std::vector<ProcessRecord> collect_records(const LeaderView& job) {
  const Plan& plan = *job.record.plan;
  std::vector<ProcessRecord> records;
  for (const NodeRecord& node : job.nodes.records()) {
    for (const ProcessRecord& record : node.records) {
      if (plan.has(record.process) && plan.processes[record.process].node == node.rank)
        records.push_back(record);
    }
  }
  std::ranges::sort(records, {}, &ProcessRecord::process);
  return records;
}

Cause with_victims(Cause cause, const Plan& plan, std::vector<ProcessRecord>& records) {
  constexpr std::size_t kMaxVictims = 1000;
  const std::set<std::string> judged(cause.victims.begin(), cause.victims.end());
  cause.victims.clear();
  if (cause.kind == Cause::Kind::kHang) return cause;
  const auto own = std::ranges::find(records, cause.process, &ProcessRecord::process);
  for (ProcessRecord& record : records) {
    const std::string& name = plan.processes[record.process].name;
    const bool is_late_victim = record.victim && record.failed_by_itself() &&
                                !(record.stopped_by_psrun && cause.name.empty()) &&
                                !has(cause.candidates, name) &&
                                (own == records.end() || !record.failed_like(*own));
    record.victim = record.process != cause.process && (judged.contains(name) || is_late_victim);
    if (record.victim && cause.victims.size() < kMaxVictims) cause.victims.push_back(name);
  }
  return cause;
}

// It looks at all of them, since a new leader may inherit some whole.
void shorten_old_causes(History& history) {
  constexpr std::size_t kKeptWhole = 100;
  for (std::size_t attempt = 0; attempt + kKeptWhole < history.size(); ++attempt) {
    std::shared_ptr<const Cause>& old = history[attempt].cause;
    if (!old || (old->command.empty() && old->tail.empty())) continue;
    Cause brief = *old;
    brief.command = brief.tail = brief.victims = {};
    old = std::make_shared<Cause>(std::move(brief));
  }
}

bool work_was_done(const LeaderView& job, const std::vector<ProcessRecord>& records) {
  return job.record.work_done && std::ranges::all_of(records, [&](const ProcessRecord& record) {
           const PlannedProcess& process = job.record.plan->processes[record.process];
           return !job.spec.ends_job(process.role, process.name) || record.tolerated ||
                  record.exit == ExitStatus();
         });
}

Outcome make_outcome(const LeaderView& job, std::string job_id,
                     std::vector<ProcessRecord> records) {
  const Attempt& attempt = job.attempt;
  Outcome outcome{.job_id = std::move(job_id),
                  .attempts = std::max(job.record.attempts_begun, 1),
                  .elapsed = job.now - job.born_at - job.record.first_began,
                  .records = std::move(records),
                  .history = job.record.history};
  if (!attempt.cause) return outcome;
  Cause& cause = outcome.cause.emplace(*attempt.cause);
  if (cause.kind == Cause::Kind::kHang || std::holds_alternative<reason::Absent>(cause.reason))
    outcome.stuck = attempt.judge.findings();
  auto* late = attempt.planned ? std::get_if<reason::TimedOut>(&cause.reason) : nullptr;
  for (ProcessRecord& record : outcome.records) {
    const PlannedProcess& process = job.record.plan->processes[record.process];
    if (late != nullptr && record.stopped_by_psrun && job.spec.roles[process.role].awaited)
      late->still_running.push_back(process.name);
    // It ended because psrun had stopped a peer.
    const bool followed = record.exit && !record.exit->ok() &&
                          !attempt.judge.knows(record.process) && job.spec.recovery.whole_job() &&
                          !record.tolerated;
    if (followed && policy::is_clean_stop(cause)) record.stopped_by_psrun = true;
  }
  if (attempt.planned && !outcome.history.empty())
    outcome.history.back().cause = std::make_shared<Cause>(cause);
  return outcome;
}

}  // namespace psrun

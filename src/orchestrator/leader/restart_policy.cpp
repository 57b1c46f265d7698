#include "orchestrator/leader/restart_policy.hpp"

namespace psrun::policy {
namespace {

bool restart_left(const LeaderView& job) {
  return job.record.restarts_used < job.spec.recovery.max_restarts;
}

/// One trainer must be left to succeed.
bool tolerates(const LeaderView& job, const Cause& failure) {
  const JobSpec& spec = job.spec;
  const std::vector<PlannedProcess>& all = job.record.plan->processes;
  const auto trains = [&](const PlannedProcess& process) {
    return spec.roles[process.role].trains;
  };
  const int so_far = job.record.tolerated;
  return trains(all[failure.process]) && so_far < spec.recovery.tolerated &&
         failure.name != spec.end_with && so_far + 1 < std::ranges::count_if(all, trains);
}

}  // namespace

Remedy remedy_for(const LeaderView& job, const Cause& failure, bool holds_rows) {
  if (job.attempt.judging() && !job.record.work_done) return Remedy::kNone;
  const RoleSpec& role = job.spec.roles[job.record.plan->processes[failure.process].role];
  const auto* failed = std::get_if<reason::Failed>(&failure.reason);
  const bool has_backups = role.builtin && job.spec.replicas > 1 && !holds_rows;
  const bool alone = job.spec.recovery.restarts_alone(role) || has_backups ||
                     (failed != nullptr && failed->can_be_replaced);
  const bool curable = alone && (failed == nullptr || !failed->is_final);
  if (curable && restart_left(job) && job.attempt.phase == JobPhase::kRunning)
    return Remedy::kRestartAlone;
  // --max_restart, if it is given, says how many failures the job is to bear.
  const bool bearable = has_backups && job.spec.recovery.max_restarts == 0;
  return bearable || tolerates(job, failure) ? Remedy::kTolerate : Remedy::kNone;
}

bool new_attempt_can_cure(const JobSpec& spec, const Cause& cause) {
  using enum Cause::Kind;
  return (spec.recovery.whole_job() || calls_for_resize(spec, cause)) && cause.kind != kTrouble &&
         cause.kind != kTimeLimit && cause.kind != kStopRequest;
}

bool may_restart(const LeaderView& job, const Cause& cause) {
  return restart_left(job) || calls_for_resize(job.spec, cause);
}

Order first_stop_order(const JobSpec& spec, const Plan* plan, const Cause& cause) {
  const bool of_trainer = plan != nullptr && plan->has(cause.process) &&
                          !spec.roles[plan->processes[cause.process].role].serves;
  return of_trainer || is_clean_stop(cause) || cause.kind == Cause::Kind::kResize ||
                 spec.builtin_servers
             ? Order::kStopTrainers
             : Order::kStopAll;
}

}  // namespace psrun::policy

#include "sim/referee.hpp"

#include <csignal>

#include "report/report.hpp"
#include "sim/verdict_checks.hpp"

namespace psrun::sim {
namespace {

using Story = Scenario::Story;

bool same_cause(const Cause& left, const Cause& right) {
  return left.kind == right.kind && left.process == right.process && left.status == right.status &&
         left.host == right.host;
}

}  // namespace

void Referee::acted(int host, const Action& action) {
  action_kinds_ |= 1ULL << action.index();
  trace_ = Random(trace_ ^ (seen_.now.count() * 1024 + host) * 32 ^ action.index()).next();
}

void Referee::told(int host, const std::string& text) {
  narrate(seen_.now, host, "says: " + text);
  seen_.expect(!text.empty(), "every event has words", host);
}

void Referee::answered(int host, const Route& asker) {
  if (seen_.scenario.story != Story::kChaos)
    seen_.expect(asker == cat(host), "an answer returns to the psctl that asked", host);
}

void Referee::passed_barrier() {
  const auto arrived =
      std::ranges::count_if(seen_.runs, [](const auto& run) { return run.second.at_barrier; });
  seen_.expect(arrived == seen_.planned(0) + seen_.planned(1),
               "a barrier opens only once every rank is in it");
}

void Referee::booted(int host) {
  narrate(seen_.now, host, "psrun starts");
  seen_.hosts[host] = {.running = true, .booted_at = seen_.now, .struck = seen_.hosts[host].struck};
}

void Referee::ranked(int host, int rank) {
  if (seen_.scenario.story < Story::kChaos)
    seen_.expect(rank == host, "a host keeps its rank", host);
}

void Referee::prepared(int host, const action::Prepare& request) {
  const int attempt = request.attempt;
  const Plan& plan = *request.plan;
  if (run_ == 0) std::tie(run_, server_key_) = std::pair(request.run, request.server_key);
  seen_.expect(request.run == run_ && run_ != 0, "a run has one id, under every leader", host);
  seen_.expect(request.server_key == server_key_ && !server_key_.empty(),
               "a run has one server key", host);
  narrate(seen_.now, host, cat("attempt ", attempt));
  const JobSpec& spec = seen_.scenario.spec;
  const bool joins_late = plan.version > 0;
  seen_.expect(attempt > seen_.hosts[host].attempt || joins_late, "an attempt begins once", host);
  seen_.expect(seen_.elastic() || attempt <= spec.recovery.max_restarts,
               "restarts stay within --max_restart", host);
  if (attempt > seen_.newest_attempt) begin_attempt(attempt, plan);
  seen_.expect(attempt == seen_.newest_attempt, "attempts never go back", host);
  seen_.expect(joins_late || std::ssize(plan.processes) ==
                                 seen_.planned(0) + seen_.planned(1) +
                                     (spec.roles.back().sets_up ? std::ssize(seen_.roster) : 0),
               "the plan has every process", host);
  seen_.expect(host_at(plan.roster.at(request.rank).address) == host &&
                   (joins_late || seen_.roster.at(request.rank) == host),
               "a node runs only its own part, and a spare nothing", host);
  seen_.hosts[host].attempt = attempt;
  departures_.begin_file(host);
  seen_.hosts[host].did_its_work = true;
  seen_.hosts[host].trained = false;
  seen_.hosts[host].stopping = seen_.hosts[host].suspended = false;
}

void Referee::begin_attempt(int attempt, const Plan& plan) {
  // One that was planned before the outcome may reach a node late, and is ended at once.
  seen_.expect(!outcome_announced_ || attempt < attempts_announced_,
               "an announced outcome survives its leader");
  undisturbed_ = true;
  seen_.any_finished = false;
  seen_.newest_attempt = attempt;
  seen_.attempt_began_at = seen_.now;
  seen_.runs.clear();
  trainers_alive_ = 0;
  for (int host = 0; host < std::ssize(seen_.hosts); ++host) {
    // On waking, it learns of a closed connection only then.
    const bool froze =
        seen_.elastic() && seen_.now <= seen_.hosts[host].thawed_at + kReconnectWait + kLeaseMargin;
    seen_.expect(seen_.hosts[host].alive.empty() || froze ||
                     (seen_.scenario.survives && seen_.hosts[host].is_paused),
                 "the old attempt is gone first", host);
  }
  if (plan.version == 0) elastic_.check_roster(plan);
}

void Referee::started(int host, ProcessId id, int restart_count, const RoleSpec& role) {
  const bool trainer = role.awaited;
  ++starts_;
  seen_.hosts[host].setting_up = role.sets_up ? id : kNoProcess;
  check_order(host, role);
  narrate(seen_.now, host, cat("starts ", id));
  seen_.expect(!seen_.hosts[host].stopping, "nothing starts after its node began to stop", host);
  seen_.expect(!seen_.hosts[host].suspended, "nothing starts under Ctrl-Z", host);
  seen_.expect(seen_.hosts[host].alive.insert(id).second, "a process never runs twice at once",
               host);
  seen_.expect(restart_count > seen_.runs[id].restart_count, "a process starts once an attempt",
               host);
  seen_.expect(!seen_.runs[id].departed,
               "nothing starts after its peers were told that it would not", host);
  seen_.expect(!seen_.runs[id].hopeless || seen_.scenario.survives,
               "a final failure is not followed by a restart of its process", host);
  // One that is restarted alone has let others start for good.
  const bool was_ready = seen_.runs[id].ready && seen_.scenario.spec.recovery.restarts_alone(role);
  seen_.runs[id] = {restart_count, trainer, role.sets_up};
  seen_.runs[id].ready = was_ready;
  trainers_alive_ += trainer ? 1 : 0;
}

void Referee::check_order(int host, const RoleSpec& role) {
  const std::vector<RoleSpec>& roles = seen_.scenario.spec.roles;
  if (role.sets_up) return seen_.expect(!seen_.hosts[host].set_up, "a node is set up once", host);
  if (roles.back().sets_up) {
    seen_.expect(seen_.hosts[host].set_up && setups_done_ >= std::ssize(seen_.roster),
                 "no role starts until every node is set up", host);
  }
  if (seen_.scenario.survives) return;
  for (ProcessId id = 0; std::ranges::count(role.after, 0) > 0 && id < seen_.planned(0); ++id)
    seen_.expect(seen_.runs[id].ready || seen_.runs[id].exit == ExitStatus(),
                 "a role starts after its elders", host);
}

void Referee::signalled(int host, const action::Signal& request) {
  using To = action::Signal::To;
  const auto [id, signal, to] = request;
  narrate(seen_.now, host, cat(signal_name(signal), " to ", id));
  seen_.expect(seen_.hosts[host].alive.contains(id), "no reaped process is signalled", host);
  if (signal == SIGTERM || signal == SIGKILL) seen_.hosts[host].setting_up = kNoProcess;
  if (signal == SIGSTOP || signal == SIGCONT) seen_.hosts[host].is_paused = signal == SIGSTOP;
  if (seen_.outdated(host)) {
    return seen_.expect(!seen_.scenario.survives || signal != SIGCONT,
                        "an old attempt is never woken", host);
  }
  Facts::Run& run = seen_.runs[id];
  if (signal == SIGUSR1)
    seen_.expect(run.trainer && to == To::kTakers, "a user's signal reaches only trainers", host);
  if (signal != SIGTERM && signal != SIGKILL) return;
  if (to == To::kMain) run.terminated_at = seen_.now;
  if (signal == SIGTERM && to != To::kMain && !run.exit) {
    seen_.expect(seen_.now >= after(run.terminated_at, seen_.scenario.spec.timeouts.grace / 2),
                 "helpers outlast the main process, or half the grace", host);
  }
  run.cut_short = run.cut_short || (signal == SIGKILL && run.saving && !run.exit && !run.trainer);
  if (seen_.scenario.story == Story::kCascade && !run.trainer &&
      seen_.runs[seen_.scenario.culprit].trainer) {
    seen_.expect(trainers_alive_ == 0, "after a trainer's crash, servers outlive all trainers",
                 host);
  }
  if (seen_.scenario.story == Story::kSurvival && seen_.now < seen_.scenario.work_ends) {
    seen_.expect(seen_.hosts[host].struck, "a sound node's processes outlive the others' faults",
                 host);
  }
  if (signal == SIGTERM) seen_.hosts[host].stopping = true;
  if (!run.exit) run.signalled = true;
  if (seen_.scenario.story == Story::kStop && !run.trainer) {
    seen_.expect(trainers_alive_ == 0, "on a stop request, servers outlive all trainers", host);
  }
  if (seen_.scenario.story == Story::kResize && !hit_hard_ && to == To::kMain && !run.trainer &&
      !run.sets_up && seen_.scenario.spec.end_with.empty()) {
    for (const auto& [other_id, other] : seen_.runs)
      seen_.expect(!other.trainer || other.exit, "after a notice, servers outlive all trainers",
                   host);
  }
  if (seen_.scenario.story == Story::kHarmless && !run.trainer &&
      seen_.scenario.spec.end_with.empty()) {
    for (const auto& [other_id, other] : seen_.runs) {
      seen_.expect(!other.trainer || other.exit, "servers stay until the last trainer has ended",
                   host);
    }
  }
}

void Referee::exited(int host, ProcessId id, ExitStatus status) {
  narrate(seen_.now, host, cat(id, " ", status.describe()));
  if (seen_.hosts[host].setting_up == id && status.ok() &&
      (seen_.outdated(host) || !seen_.runs[id].complained)) {
    seen_.hosts[host].set_up = true;
    ++setups_done_;
  }
  if (seen_.outdated(host)) return;
  Facts::Run& run = seen_.runs[id];
  run.exit = status;
  seen_.any_finished |= run.trainer && status.ok() && seen_.now >= seen_.scenario.work_ends;
  failed_saves_ += seen_.elastic() && !hit_hard_ && run.signalled && status.code == 1;
  const JobSpec& spec = seen_.scenario.spec;
  seen_.hosts[host].did_its_work &= status.ok() && !run.signalled;
  seen_.hosts[host].trained |= run.trainer;
  const bool may_be_forgiven =
      (run.trainer && spec.recovery.tolerated > 0) || !spec.end_with.empty();
  if (!status.ok() && !run.signalled && !may_be_forgiven)
    doomed_at_ = std::min(doomed_at_, seen_.now);
}

void Referee::gone(int host, ProcessId id) {
  seen_.hosts[host].alive.erase(id);
  if (!seen_.outdated(host)) trainers_alive_ -= seen_.runs[id].trainer ? 1 : 0;
}

void Referee::dispatched(int host, const Directive& directive) {
  // A new leader may not have heard of its predecessor's cause.
  if (directive.lease && elastic_.check_term(host, directive, outcome_announced_) &&
      !outcome_announced_)
    final_cause_.reset();
  if (directive.order > Order::kRun) undisturbed_ = false;
  if (directive.cause && std::holds_alternative<reason::NodeLeaving>(directive.cause->reason)) {
    seen_.expect(seen_.hosts[host_at(directive.cause->host)].done_when_told !=
                     std::pair(elastic_.term(), directive.attempt),
                 "a notice to a node that has finished restarts nothing", host);
  }
  if (directive.outcome) {
    outcome_announced_ = true;
    attempts_announced_ = directive.outcome->attempts;
  }
  if (final_cause_ && !directive.refusal) {
    seen_.expect(!directive.restarting, "a job that is over is not restarted");
    const Cause* told = directive.cause.get();
    if (directive.outcome && directive.outcome->cause) told = &*directive.outcome->cause;
    seen_.expect(told == nullptr ? !directive.outcome : same_cause(*told, *final_cause_),
                 "the cause never changes once announced");
  } else if (directive.cause && !directive.restarting) {
    final_cause_ = directive.cause;
    narrate(seen_.now, host, cat("announces: ", final_cause_->name, " ", reason_of(*final_cause_)));
    check_cause(seen_, *final_cause_);
  }
}

void Referee::struck(const Fault& fault) {
  narrate(seen_.now, fault.host,
          cat("fault ", static_cast<int>(fault.kind), " for ", format_duration(fault.lasts)));
  using Kind = Fault::Kind;
  if (fault.kind == Kind::kFreeze) thawed_at_ = std::max(thawed_at_, seen_.now + fault.lasts);
  Facts::Host& self = seen_.hosts[fault.host];
  if (fault.kind == Kind::kFreeze)
    self.thawed_at = std::max(self.thawed_at, seen_.now + fault.lasts);
  const bool done = self.attempt == seen_.newest_attempt && self.alive.empty() && self.trained &&
                    self.did_its_work;
  if (fault.kind == Kind::kNotice && done && fault.host != elastic_.leader() && undisturbed_ &&
      seen_.scenario.story == Story::kResize && seen_.scenario.loss_percent == 0)
    self.done_when_told = {elastic_.term(), seen_.newest_attempt};
  // A second notice kills at once.
  hit_hard_ = hit_hard_ || fault.kind != Kind::kNotice || self.struck;
  self.struck = seen_.any_struck = true;
  undisturbed_ = false;
  const bool outage = fault.kind == Kind::kPartition || fault.kind == Kind::kFreeze;
  const bool fatal =
      outage ? seen_.hosts.size() > 1 && fault.lasts > 2 * seen_.scenario.spec.timeouts.node
             : fault.kind == Kind::kCrash || fault.kind == Kind::kGuardianKilled ||
                   fault.kind == Kind::kStopRequest;
  if (fatal && seen_.hosts[fault.host].attempt >= 0) doomed_at_ = std::min(doomed_at_, seen_.now);
}

/// From the first fatal event, in a job without restarts.
Duration Referee::ending_bound() const {
  const Timeouts& limits = seen_.scenario.spec.timeouts;
  const Duration silences =
      seen_.hosts.size() > 1 ? 2 * silence_limit(limits) + kReconnectWait : 0s;
  return silences + limits.settle + 2 * limits.grace_after_request + 1s;
}

void Referee::finished(int host, const action::Finish& finish) {
  const Outcome& outcome = *finish.outcome;
  endings_.finished(host, finish);
  narrate(seen_.now, host,
          cat("finishes with ", outcome.exit_code(), finish.agreed ? "" : " alone",
              outcome.cause ? ": " + reason_of(*outcome.cause) : ""));
  seen_.expect(seen_.hosts[host].alive.empty(), "no node finishes with a live process", host);
  seen_.expect(finish.agreed || outcome.cause, "no node declares success by itself", host);
  if (seen_.scenario.story < Story::kRecovery) {
    seen_.expect(finish.agreed || seen_.scenario.loss_percent > 0,
                 "a connected node hears the verdict", host);
  }
  const Facts::Host& self = seen_.hosts[host];
  if (self.lost_quorum && host == elastic_.leader() && !finish.agreed)
    seen_.expect(finish.runs_hook, "the last leader runs --on_end, also without its quorum", host);
  seen_.expect(self.joined || !seen_.elastic() || finish.result == ResultDuty::kIfNone,
               "a node that never joined replaces no result", host);
  if (!finish.agreed) return;
  if (verdict_) {
    const bool same = outcome.cause && verdict_->cause
                          ? same_cause(*outcome.cause, *verdict_->cause)
                          : outcome.exit_code() == verdict_->exit_code();
    return seen_.expect(same, "connected nodes agree on the verdict", host);
  }
  verdict_ = outcome;
  check_story(seen_, outcome);
  if (seen_.elastic()) elastic_.check_restarts(outcome);
  // A server that is lost while it may be saving fails the job, as in a fixed job.
  const bool work_was_done = outcome.cause && outcome.cause->kind == Cause::Kind::kNodeLost;
  if (elastic_.must_go_on() && !seen_.scenario.survives)
    work_was_done ? check_success(seen_, outcome) : elastic_.check_survival(outcome);
  using enum Milestone::Kind;
  seen_.expect(elastic_.term() > 1 ? std::ssize(outcome.history) > seen_.newest_attempt
                                   : std::ssize(outcome.history) == milestones_[kAttemptEnded],
               "history has every attempt");
  if (seen_.scenario.story < Story::kRecovery) {
    seen_.expect(milestones_[kProcessStarted] == starts_ && milestones_[kProcessExited] == starts_,
                 "the leader records each start and each exit once");
  }
  if (!outcome.cause) check_success(seen_, outcome);
}

void Referee::ended(int host) {
  Facts::Host& self = seen_.hosts[host];
  const bool took_part =
      self.attempt >= 0 && seen_.scenario.spec.recovery.max_restarts == 0 && !seen_.elastic();
  if (took_part && doomed_at_ != kNever) {
    seen_.expect(seen_.now <= std::max(doomed_at_, thawed_at_) + ending_bound(),
                 "every node ends in time", host);
  }
  for (const ProcessId id : std::set(self.alive)) gone(host, id);
  self.running = false;
  endings_.ended(host);
}

void Referee::all_over() {
  endings_.all_over(verdict_);
  for (int host = 0; host < std::ssize(seen_.hosts); ++host)
    seen_.expect(!seen_.hosts[host].running, "every node ends", host);
  seen_.expect(failed_saves_ <= failed_saves_told_, "a save that fails after a notice is told");
  seen_.expect(verdict_ || seen_.scenario.story == Story::kChaos || elastic_.quorum_lost(),
               "the job reaches a verdict");
}

}  // namespace psrun::sim

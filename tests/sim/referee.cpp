#include "sim/referee.hpp"

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "report/report.hpp"

namespace psrun::sim {
namespace {

using Story = Scenario::Story;

bool same_cause(const Cause& left, const Cause& right) {
  return left.kind == right.kind && left.process == right.process && left.status == right.status &&
         left.host == right.host;
}

void narrate(Time now, int host, const std::string& text) {
  static const bool replaying = std::getenv("PSRUN_SIM_SEED") != nullptr;
  if (replaying) std::printf("%9.3f host %d: %s\n", to_seconds(now), host, text.c_str());
}

}  // namespace

void Referee::expect(bool holds, std::string_view promise, int host) {
  if (holds) return;
  narrate(now_, host, cat("BROKEN: ", promise));
  complaints_.push_back(cat("at ", now_ / 1ms, " ms, host ", host, ": ", promise));
}

void Referee::acted(int host, const Action& action) {
  action_kinds_ |= 1ULL << action.index();
  trace_ = Random(trace_ ^ (now_.count() * 1024 + host) * 32 ^ action.index()).next();
}

void Referee::told(int host, const std::string& text) {
  narrate(now_, host, "says: " + text);
  expect(!text.empty(), "every event has words", host);
}

void Referee::answered(int host, const Route& asker) {
  if (scenario_.story != Story::kChaos)
    expect(asker == cat(host), "an answer returns to the psctl that asked", host);
}

void Referee::passed_barrier() {
  const auto arrived =
      std::ranges::count_if(runs_, [](const auto& run) { return run.second.at_barrier; });
  expect(arrived == planned(0) + planned(1), "a barrier opens only once every rank is in it");
}

void Referee::booted(int host) {
  narrate(now_, host, "psrun starts");
  hosts_[host] = {.running = true, .booted_at = now_, .struck = hosts_[host].struck};
}

void Referee::ranked(int host, int rank) {
  if (scenario_.story < Story::kChaos) expect(rank == host, "a host keeps its rank", host);
}

void Referee::prepared(int host, const action::Prepare& request) {
  const int attempt = request.attempt;
  const Plan& plan = *request.plan;
  if (run_ == 0) std::tie(run_, server_key_) = std::pair(request.run, request.server_key);
  expect(request.run == run_ && run_ != 0, "a run has one id, under every leader", host);
  expect(request.server_key == server_key_ && !server_key_.empty(), "a run has one server key",
         host);
  narrate(now_, host, cat("attempt ", attempt));
  const JobSpec& spec = scenario_.spec;
  expect(attempt > hosts_[host].attempt, "an attempt begins once", host);
  expect(elastic() || attempt <= spec.recovery.max_restarts, "restarts stay within --max_restart",
         host);
  if (attempt > newest_attempt_) begin_attempt(attempt, plan);
  expect(attempt == newest_attempt_, "attempts never go back", host);
  expect(std::ssize(plan.processes) ==
             planned(0) + planned(1) + (spec.roles.back().sets_up ? std::ssize(roster_) : 0),
         "the plan has every process", host);
  expect(!elastic() || std::ranges::count(roster_, host) == 1, "a spare starts nothing", host);
  hosts_[host].attempt = attempt;
  hosts_[host].departures.clear();
  hosts_[host].did_its_work = true;
  hosts_[host].trained = false;
  hosts_[host].stopping = hosts_[host].suspended = false;
}

int Referee::planned(int role) const {
  const Count& count = scenario_.spec.roles[role].count;
  return count.number * (count.per == Count::Per::kNode ? static_cast<int>(roster_.size()) : 1);
}

void Referee::begin_attempt(int attempt, const Plan& plan) {
  // One that was planned before the outcome may reach a node late, and is ended at once.
  expect(!outcome_announced_ || attempt < attempts_announced_,
         "an announced outcome survives its leader");
  undisturbed_ = true;
  newest_attempt_ = attempt;
  attempt_began_at_ = now_;
  runs_.clear();
  trainers_alive_ = 0;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    // On waking, it learns of a closed connection only then.
    const bool froze = elastic() && now_ <= hosts_[host].thawed_at + kReconnectWait + kLeaseMargin;
    expect(hosts_[host].alive.empty() || froze, "the old attempt is gone first", host);
  }
  check_roster(plan);
}

void Referee::check_roster(const Plan& plan) {
  std::vector<int> before = std::exchange(roster_, {});
  for (const Offer& offer : plan.roster) roster_.push_back(host_at(offer.address));
  const ClusterSpec& cluster = scenario_.spec.cluster;
  expect(std::ssize(roster_) >= cluster.fewest_nodes() &&
             std::ssize(roster_) <= cluster.node_count && (roster_.front() == leader_ || term_ > 1),
         "a roster has the leader first, and a size in the range");
  if (!must_go_on() || (term_ > 1 && scenario_.loss_percent > 0)) return;
  std::vector<int> survivors = roster_;
  std::erase_if(before, [this](int host) { return hosts_[host].struck; });
  std::erase_if(survivors, [&](int host) { return std::ranges::count(before, host) == 0; });
  expect(survivors == before, "sound nodes keep their seats and their order");
}

void Referee::check_resizes(const Outcome& outcome) {
  const JobSpec& spec = scenario_.spec;
  int restarts = 0;
  for (std::size_t i = 0; i + 1 < outcome.history.size(); ++i)
    restarts += calls_for_resize(spec, *outcome.history[i].cause) ? 0 : 1;
  expect(restarts <= spec.recovery.max_restarts, "restarts stay within --max_restart");
  if (!must_go_on()) return;
  // A server that is lost while it may be saving fails the job, as in a fixed job.
  const bool work_was_done = outcome.cause && outcome.cause->kind == Cause::Kind::kNodeLost;
  if (work_was_done) return check_success(outcome);
  expect(!outcome.cause, "the job outlives the nodes that it can do without");
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    const Host& self = hosts_[host];
    if (!self.running || self.struck || self.booted_at > attempt_began_at_) continue;
    expect(std::ssize(roster_) == spec.cluster.node_count || std::ranges::count(roster_, host) > 0,
           "no sound node waits while there is room", host);
  }
}

void Referee::started(int host, ProcessId id, int restart_count, const RoleSpec& role) {
  const bool trainer = role.awaited;
  ++starts_;
  hosts_[host].setting_up = role.sets_up ? id : kNoProcess;
  check_order(host, role);
  narrate(now_, host, cat("starts ", id));
  expect(!hosts_[host].stopping, "nothing starts after its node began to stop", host);
  expect(!hosts_[host].suspended, "nothing starts under Ctrl-Z", host);
  expect(hosts_[host].alive.insert(id).second, "a process never runs twice at once", host);
  expect(restart_count > runs_[id].restart_count, "a process starts once an attempt", host);
  expect(!runs_[id].departed, "nothing starts after its peers were told that it would not", host);
  expect(!runs_[id].hopeless, "a final failure is not followed by a restart of its process", host);
  // One that is restarted alone has let others start for good.
  const bool was_ready = runs_[id].ready && scenario_.spec.recovery.restarts_alone(role);
  runs_[id] = {restart_count, trainer, role.sets_up};
  runs_[id].ready = was_ready;
  trainers_alive_ += trainer ? 1 : 0;
}

void Referee::check_order(int host, const RoleSpec& role) {
  const std::vector<RoleSpec>& roles = scenario_.spec.roles;
  if (role.sets_up) return expect(!hosts_[host].set_up, "a node is set up once", host);
  if (roles.back().sets_up) {
    expect(hosts_[host].set_up && setups_done_ >= std::ssize(roster_),
           "no role starts until every node is set up", host);
  }
  for (ProcessId id = 0; std::ranges::count(role.after, 0) > 0 && id < planned(0); ++id)
    expect(runs_[id].ready || runs_[id].exit == ExitStatus(), "a role starts after its elders",
           host);
}

void Referee::signalled(int host, const action::Signal& request) {
  using To = action::Signal::To;
  const auto [id, signal, to] = request;
  narrate(now_, host, cat(signal_name(signal), " to ", id));
  expect(hosts_[host].alive.contains(id), "no reaped process is signalled", host);
  if (signal == SIGTERM || signal == SIGKILL) hosts_[host].setting_up = kNoProcess;
  if (outdated(host)) return;
  Run& run = runs_[id];
  if (signal == SIGUSR1)
    expect(run.trainer && to == To::kTakers, "a user's signal reaches only trainers", host);
  if (signal != SIGTERM && signal != SIGKILL) return;
  if (to == To::kMain) run.terminated_at = now_;
  if (signal == SIGTERM && to != To::kMain && !run.exit) {
    expect(now_ >= after(run.terminated_at, scenario_.spec.timeouts.grace / 2),
           "helpers outlast the main process, or half the grace", host);
  }
  run.cut_short = run.cut_short || (signal == SIGKILL && run.saving && !run.exit && !run.trainer);
  if (scenario_.story == Story::kCascade && !run.trainer && runs_[scenario_.culprit].trainer) {
    expect(trainers_alive_ == 0, "after a trainer's crash, servers outlive all trainers", host);
  }
  if (signal == SIGTERM) hosts_[host].stopping = true;
  if (!run.exit) run.signalled = true;
  if (scenario_.story == Story::kStop && !run.trainer) {
    expect(trainers_alive_ == 0, "on a stop request, servers outlive all trainers", host);
  }
  if (scenario_.story == Story::kResize && !hit_hard_ && to == To::kMain && !run.trainer &&
      !run.sets_up && scenario_.spec.end_with.empty()) {
    for (const auto& [other_id, other] : runs_)
      expect(!other.trainer || other.exit, "after a notice, servers outlive all trainers", host);
  }
  if (scenario_.story == Story::kHarmless && !run.trainer && scenario_.spec.end_with.empty()) {
    for (const auto& [other_id, other] : runs_) {
      expect(!other.trainer || other.exit, "servers stay until the last trainer has ended", host);
    }
  }
}

void Referee::exited(int host, ProcessId id, ExitStatus status) {
  narrate(now_, host, cat(id, " ", status.describe()));
  if (hosts_[host].setting_up == id && status.ok() && (outdated(host) || !runs_[id].complained)) {
    hosts_[host].set_up = true;
    ++setups_done_;
  }
  if (outdated(host)) return;
  Run& run = runs_[id];
  run.exit = status;
  failed_saves_ += elastic() && !hit_hard_ && run.signalled && status.code == 1;
  const JobSpec& spec = scenario_.spec;
  hosts_[host].did_its_work &= status.ok() && !run.signalled;
  hosts_[host].trained |= run.trainer;
  const bool may_be_forgiven =
      (run.trainer && spec.recovery.tolerated > 0) || !spec.end_with.empty();
  if (!status.ok() && !run.signalled && !may_be_forgiven) doomed_at_ = std::min(doomed_at_, now_);
}

void Referee::gone(int host, ProcessId id) {
  hosts_[host].alive.erase(id);
  if (!outdated(host)) trainers_alive_ -= runs_[id].trainer ? 1 : 0;
}

void Referee::check_term(int host, const Directive& directive) {
  const int term = directive.lease->version.term;
  hosts_[host].lost_quorum = false;
  if (term > term_) {
    narrate(now_, host, cat("leads in term ", term));
    term_ = term;
    leader_ = host;
    // Its successor may not have heard of it.
    if (!outcome_announced_) final_cause_.reset();
  }
  expect((term == term_ && host == leader_) || directive.outcome || outcome_announced_,
         "a term has one leader, and begins only once the last is over", host);
}

void Referee::lost_touch(int host, const reason::LeaderLost& loss) {
  // It may miss the next attempt, through no fault of its own.
  hosts_[host].lost_quorum = !loss.unheard.empty();
  if (loss.silence ? hosts_[leader_].struck : std::ranges::count(roster_, host) == 0)
    hosts_[host].struck = true;
  const Strings& unheard = loss.unheard;
  const auto struck = [this](const std::string& name) { return hosts_[host_at(name)].struck; };
  if (unheard.empty() || scenario_.story != Story::kResize) return;
  expect(std::ranges::all_of(unheard, struck),
         "a leader loses touch only with nodes that have a fault");
  quorum_lost_ = true;
}

void Referee::dispatched(int host, const Directive& directive) {
  if (directive.lease) check_term(host, directive);
  if (directive.order > Order::kRun) undisturbed_ = false;
  if (directive.cause && std::holds_alternative<reason::NodeLeaving>(directive.cause->reason)) {
    expect(hosts_[host_at(directive.cause->host)].done_when_told !=
               std::pair(term_, directive.attempt),
           "a notice to a node that has finished restarts nothing", host);
  }
  if (directive.outcome) {
    outcome_announced_ = true;
    attempts_announced_ = directive.outcome->attempts;
  }
  if (final_cause_ && !directive.refusal) {
    expect(!directive.restarting, "a job that is over is not restarted");
    const Cause* told = directive.cause.get();
    if (directive.outcome && directive.outcome->cause) told = &*directive.outcome->cause;
    expect(told == nullptr ? !directive.outcome : same_cause(*told, *final_cause_),
           "the cause never changes once announced");
  } else if (directive.cause && !directive.restarting) {
    final_cause_ = directive.cause;
    narrate(now_, host, cat("announces: ", final_cause_->name, " ", reason_of(*final_cause_)));
    check_cause(*final_cause_);
  }
}

void Referee::check_cause(const Cause& cause) {
  if (cause.kind != Cause::Kind::kFailure && cause.kind != Cause::Kind::kVictim) return;
  const Run& run = runs_[cause.process];
  if (run.complained || (run.saving && std::holds_alternative<reason::CutShort>(cause.reason)))
    return;
  expect(run.exit && !run.exit->ok(), "the cause has really failed");
  // Only a bad status while shutting down after success can be held against a stopped process.
  expect(!run.signalled || (cause.exit && cause.exit->signal == 0 &&
                            (!run.trainer || !scenario_.spec.end_with.empty())),
         "the cause is never a process that psrun stopped");
}

void Referee::struck(const Fault& fault) {
  narrate(now_, fault.host,
          cat("fault ", static_cast<int>(fault.kind), " for ", format_duration(fault.lasts)));
  using Kind = Fault::Kind;
  if (fault.kind == Kind::kFreeze) thawed_at_ = std::max(thawed_at_, now_ + fault.lasts);
  Host& self = hosts_[fault.host];
  if (fault.kind == Kind::kFreeze) self.thawed_at = std::max(self.thawed_at, now_ + fault.lasts);
  const bool done =
      self.attempt == newest_attempt_ && self.alive.empty() && self.trained && self.did_its_work;
  if (fault.kind == Kind::kNotice && done && fault.host != leader_ && undisturbed_ &&
      scenario_.story == Story::kResize && scenario_.loss_percent == 0)
    self.done_when_told = {term_, newest_attempt_};
  // A second notice kills at once.
  hit_hard_ = hit_hard_ || fault.kind != Kind::kNotice || self.struck;
  self.struck = true;
  undisturbed_ = false;
  const bool outage = fault.kind == Kind::kPartition || fault.kind == Kind::kFreeze;
  const bool fatal = outage ? hosts_.size() > 1 && fault.lasts > 2 * scenario_.spec.timeouts.node
                            : fault.kind == Kind::kCrash || fault.kind == Kind::kGuardianKilled ||
                                  fault.kind == Kind::kStopRequest;
  if (fatal && hosts_[fault.host].attempt >= 0) doomed_at_ = std::min(doomed_at_, now_);
}

/// From the first fatal event, in a job without restarts.
Duration Referee::ending_bound() const {
  const Timeouts& limits = scenario_.spec.timeouts;
  const Duration silences = hosts_.size() > 1 ? 2 * silence_limit(limits) + kReconnectWait : 0s;
  return silences + limits.settle + 2 * limits.grace_after_request + 1s;
}

void Referee::finished(int host, const action::Finish& finish) {
  const Outcome& outcome = *finish.outcome;
  narrate(now_, host,
          cat("finishes with ", outcome.exit_code(), finish.agreed ? "" : " alone",
              outcome.cause ? ": " + reason_of(*outcome.cause) : ""));
  expect(hosts_[host].alive.empty(), "no node finishes with a live process", host);
  expect(finish.agreed || outcome.cause, "no node declares success by itself", host);
  if (scenario_.story < Story::kRecovery) {
    expect(finish.agreed || scenario_.loss_percent > 0, "a connected node hears the verdict", host);
  }
  const Host& self = hosts_[host];
  if (self.lost_quorum && host == leader_ && !finish.agreed)
    expect(finish.runs_hook, "the last leader runs --on_end, also without its quorum", host);
  expect(self.joined || !elastic() || finish.result == action::Finish::Result::kIfNone,
         "a node that never joined replaces no result", host);
  if (!finish.agreed) return;
  if (verdict_) {
    const bool same = outcome.cause && verdict_->cause
                          ? same_cause(*outcome.cause, *verdict_->cause)
                          : outcome.exit_code() == verdict_->exit_code();
    return expect(same, "connected nodes agree on the verdict", host);
  }
  verdict_ = outcome;
  check_story(outcome);
  if (elastic()) check_resizes(outcome);
  using enum Milestone::Kind;
  expect(term_ > 1 ? std::ssize(outcome.history) > newest_attempt_
                   : std::ssize(outcome.history) == milestones_[kAttemptEnded],
         "history has every attempt");
  if (scenario_.story < Story::kRecovery) {
    expect(milestones_[kProcessStarted] == starts_ && milestones_[kProcessExited] == starts_,
           "the leader records each start and each exit once");
  }
  if (!outcome.cause) check_success(outcome);
}

void Referee::check_success(const Outcome& outcome) {
  const JobSpec& spec = scenario_.spec;
  const auto succeeded = [](const Run& run) {
    return run.trainer && !run.signalled && !run.complained && run.exit == ExitStatus();
  };
  int failed = planned(1);
  for (const auto& [id, run] : runs_) {
    expect(!run.cut_short, "no success if a server was killed while it saved");
    failed -= succeeded(run) ? 1 : 0;
  }
  if (!spec.end_with.empty())
    return expect(succeeded(runs_[planned(0) + 1]), "success means that --end_with exited 0");
  expect(failed <= spec.recovery.tolerated && failed < planned(1),
         "success means that every trainer exited 0, but for those that are tolerated");
  if (scenario_.story != Story::kChaos) {
    expect(failed == std::ranges::count_if(outcome.records, &ProcessRecord::tolerated),
           "a tolerated failure is recorded");
  }
}

void Referee::check_story(const Outcome& outcome) {
  const int named = outcome.cause ? outcome.cause->process : kNoProcess;
  switch (scenario_.story) {
    case Story::kHarmless: return expect(!outcome.cause, "a short outage does not end the job");
    case Story::kRecovery: return expect(!outcome.cause, "restarts cure what they can");
    case Story::kCascade:
      expect(named == scenario_.culprit, "the culprit is named, not a victim");
      return expect(outcome.cause && outcome.cause->candidates.empty(),
                    "clear evidence leaves no doubt");
    case Story::kStop:
      return expect(outcome.exit_code() == 128 + SIGTERM, "a stop request is the cause");
    case Story::kHang:
      expect(
          outcome.cause && scenario_.stuck_on_disk ==
                               std::holds_alternative<reason::StuckOnDisk>(outcome.cause->reason),
          "a disk is blamed if, and only if, it is at fault");
      return expect(named == scenario_.culprit && outcome.exit_code() == kExitTimedOut,
                    "the process that the others wait for is named");
    case Story::kChaos:
    case Story::kResize:
    case Story::kFailover: return;
  }
}

void Referee::ended(int host) {
  Host& self = hosts_[host];
  const bool took_part =
      self.attempt >= 0 && scenario_.spec.recovery.max_restarts == 0 && !elastic();
  if (took_part && doomed_at_ != kNever) {
    expect(now_ <= std::max(doomed_at_, thawed_at_) + ending_bound(), "every node ends in time",
           host);
  }
  for (const ProcessId id : std::set(self.alive)) gone(host, id);
  self.running = false;
}

void Referee::all_over() {
  for (int host = 0; host < std::ssize(hosts_); ++host)
    expect(!hosts_[host].running, "every node ends", host);
  expect(failed_saves_ <= failed_saves_told_, "a save that fails after a notice is told");
  expect(verdict_ || scenario_.story == Story::kChaos || quorum_lost_, "the job reaches a verdict");
}

}  // namespace psrun::sim

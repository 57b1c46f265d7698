#include "orchestrator/node/node.hpp"

#include <csignal>

namespace psrun {
namespace {

using Kind = Cause::Kind;

/// After killing its processes, how long a node still waits for the coordinator's outcome.
constexpr Duration kFarewellWait = 1s;

constexpr Duration kFirstWaitingNotice = 500ms;
constexpr Duration kWaitingNoticeInterval = 2s;

}  // namespace

Node::Node(const JobSpec& spec, NodeIdentity identity, Time now, Actions& out)
    : spec_(spec),
      identity_(std::move(identity)),
      born_(now),
      out_(out),
      now_(now),
      leads_(identity_.leads && !spec.cluster.elastic()),
      link_(spec.timeouts, now),
      told_{.job_id = spec.job_id},
      attempt_{.say_waiting_at = now + kFirstWaitingNotice} {}

void Node::on(const event::Tick& /*tick*/) {
  watch_leader();
  obey();
  const bool known = phase_ != Phase::kJoining;
  if (parting() && known && !leads_ && idle() && !told_job_is_over()) phase_ = Phase::kLeaving;
  if (phase_ == Phase::kLeaving && idle()) return finish();
  if (now_ >= waiting_notice_due()) {
    attempt_.said_waiting_for.emplace(awaited());
    attempt_.say_waiting_at = now_ + kWaitingNoticeInterval;
    out_.emplace_back(job_event::Waiting{awaited()});
  }
  const bool beat = !spec_.cluster.alone() && now_ >= link_.beat_at();
  if ((beat || state() != reported_) && !(processes() && processes()->examining())) send_report();
  wake_at_ = std::max(now_, earliest_deadline());
}

Time Node::earliest_deadline() const {
  Time first = std::min(waiting_notice_due(), processes() ? processes()->next_deadline() : kNever);
  if (!spec_.cluster.alone()) first = std::min(first, link_.beat_at());
  if (phase_ == Phase::kLeaving) return first;
  if (!leads_) first = std::min({first, link_.redial_at(), leader_due()});
  if (!spec_.cluster.elastic()) first = std::min(first, link_.dead_at());
  return std::min(first, give_up_at_);
}

void Node::keep_milestones(std::size_t from) {
  for (std::size_t i = from; i < out_.size() && !leads_; ++i) {
    if (const auto* milestone = std::get_if<Milestone>(&out_[i])) milestones_.add(now_, *milestone);
  }
}

/// This psrun was held up, and probably its processes too.
void Node::resume() {
  wake_at_ = now_;
  link_.resume(now_);
  if (processes()) attempt_.processes->hangs().resume(now_);
}

void Node::on(const event::Suspended& event) {
  suspended_ = event.suspended;
  if (processes()) attempt_.processes->on(now_, event);
}

void Node::on(const event::Heard& event) {
  const Directive& directive = event.directive;
  if (phase_ == Phase::kLeaving) return;
  if (directive.protocol != kProtocolVersion || directive.refusal) {
    // To a node that is already in, this comes from a new job on its dead leader's port.
    if (phase_ != Phase::kJoining) return lose_leader(std::nullopt, true);
    want_end(
        Kind::kTrouble, kExitCannotGoOn,
        directive.refusal.value_or(reason::OtherProtocol{directive.protocol, kProtocolVersion}));
    phase_ = Phase::kLeaving;
    return;
  }
  if (!link_.accept(now_, directive)) return;
  if (directive.grant) lease_until_ = directive.grant->lease_until;
  if (directive.handover) leader_endpoint_ = directive.handover->leader.endpoint;
  if (lease_over() && !directive.outcome) return;
  if (phase_ != Phase::kWorking && !kill_) give_up_at_ = kNever;
  if (phase_ == Phase::kJoining) {
    attempt_.number = directive.attempt;
    out_.emplace_back(action::OpenLogs{directive.run, directive.job_id});
  }
  phase_ = directive.outcome ? Phase::kLeaving : Phase::kWorking;
  learn(directive);
}

void Node::learn(const Directive& directive) {
  Directive before = std::exchange(told_, directive);
  if (told_.attempt != before.attempt) before.cause = nullptr;
  milestones_.heard(directive.milestones_heard);
  if (!told_.cause) told_.cause = before.cause;
  tell_news(before);
  if (told_.attempt != attempt_.number) return;

  if (told_.plan && !processes() && attempt_.offer && told_.position && !told_.outcome) {
    plan_ = told_.plan;
    const std::string name = cat("psrun-", told_.leader, "-", attempt());
    attempt_.processes = std::make_unique<ProcessSet>(spec_, *plan_, rank(), attempt(), out_, name);
    attempt_.processes->on(now_, event::Suspended{suspended_});
    if (setup_) attempt_.processes->skip_setup(*setup_);
    if (order() == Order::kRun) out_.emplace_back(action::Prepare{plan_, rank(), attempt(), name});
  }
  if (!processes()) return;
  // It is up to a heartbeat old on each of its two legs.
  if (told_.quiet)
    attempt_.processes->hangs().hear_of_sign(now_ - *told_.quiet +
                                             2 * heartbeat_interval(spec_.timeouts));
  attempt_.processes->hear(now_, told_);
  if (told_.fence) attempt_.processes->pass_fence(*told_.fence);
  for (const Respawn& respawn : told_.respawns) {
    if (order() == Order::kRun || respawn.tolerated) attempt_.processes->respawn(now_, respawn);
  }
}

void Node::tell_news(const Directive& before) {
  if (before.leader != 0 && told_.leader != before.leader && !leads_)
    out_.emplace_back(job_event::NewLeader{leader_endpoint_});
  if (told_.cause && !before.cause && told_.restarting && !parting()) {
    out_.emplace_back(calls_for_resize(spec_, *told_.cause)
                          ? JobEvent(job_event::Resizing{*told_.cause})
                          : job_event::JobRestart{*told_.cause, told_.restarts_used + 1});
  }
  if (told_.standby == before.standby || told_.standby == Standby::kNo) return;
  out_.emplace_back(told_.standby == Standby::kSpare ? JobEvent(job_event::Spare{})
                                                     : job_event::SetAside{identity_.name});
}

void Node::on(const event::KeysRefused& /*event*/) {
  // Once or twice may be a leader that was just ending.
  if (!link_.joined() && ++keys_refused_ == 3) out_.emplace_back(job_event::KeysRefused{});
}

void Node::on(const event::StopRequested& event) {
  const bool is_notice = spec_.cluster.elastic() && !event.from_psctl &&
                         (event.signal == SIGTERM || event.signal == SIGHUP);
  if (parting() && !is_notice) {
    ending_.reset();
    stop_requests_ = 0;
  }
  if (++stop_requests_ > 1) {
    kill_ = true;
    give_up_at_ = std::min(give_up_at_, now_ + kFarewellWait);
    return;
  }
  if (is_notice)
    want_end(Kind::kResize, kExitSignalBase + event.signal, reason::NodeLeaving{event.source});
  want_end(Kind::kStopRequest, kExitSignalBase + event.signal,
           reason::Stopped{event.source, own_name()});
  if (processes() && processes()->anything_alive())
    out_.emplace_back(job_event::StopBegun{event.source});
  if (phase_ == Phase::kJoining && !leads_) phase_ = Phase::kLeaving;
  if (phase_ == Phase::kCutOff) give_up_at_ = std::min(give_up_at_, now_ + kFarewellWait);
}

void Node::on(const Orphaned& event) {
  leads_ = false;
  lease_until_ = {};
  if (phase_ == Phase::kCutOff && !event.loss.leader.empty()) loss_ = event.loss;
  if (phase_ == Phase::kWorking) lose_lease(event.loss, event.with_notice);
}

void Node::on(const Adopted& event) {
  leads_ = event.leads;
  link_.start_over(now_);
  attempt_.seating.reset();
  if (!processes()) attempt_.offer.reset();
  told_.position.reset();
  if (leads_) out_.emplace_back(action::Lead{milestones_.take(now_)});
}

void Node::on(const event::Swept& event) {
  attempt_.sweep = Attempt::Sweep::kDone;
  for (const int pid : event.survivors) rule_out_restart(pid);
}

/// A process that outlives SIGKILL may still hold its port, its GPU or a half-written file.
void Node::rule_out_restart(int survivor) {
  const bool work_goes_on =
      told_.restarting || told_.order <= Order::kRun || told_.attempt > attempt();
  if (work_goes_on) want_end(Kind::kTrouble, kExitCannotGoOn, reason::Unkillable{survivor});
}

void Node::on(const event::Abandoned& /*event*/) {
  want_end(Kind::kNodeLost, kExitCannotGoOn, reason::Killed{});
  kill_ = true;
  // Only a leader that has no successor has something left to do: it must tell the others.
  const bool tells = leads_ && !spec_.cluster.elastic();
  give_up_at_ = std::min(give_up_at_, tells ? now_ + kFarewellWait : now_);
}

void Node::on(const event::Trouble& event) {
  want_end(Kind::kTrouble, event.status, reason::Trouble{event.reason, own_name()});
  if (phase_ == Phase::kJoining) give_up_at_ = std::min(give_up_at_, now_ + kLatecomerWait);
}

void Node::want_end(Kind kind, int status, Reason reason) {
  if (!ending_) ending_ = {kind, status, std::move(reason), identity_.name};
}

/// When the leader will have been silent for too long.
Time Node::leader_due() const {
  if (phase_ == Phase::kJoining)
    return after(born_, std::min(spec_.timeouts.join, spec_.timeouts.job));
  if (phase_ == Phase::kCutOff) return rejoin_by_;
  return spec_.cluster.elastic() ? lease_until_ : link_.silent_at();
}

void Node::watch_leader() {
  if (now_ >= give_up_at_) phase_ = Phase::kLeaving;
  if (phase_ == Phase::kLeaving || leads_) return;
  if (now_ >= link_.redial_at()) {
    link_.redialled(now_);
    out_.emplace_back(action::Redial{});
  }
  const bool elastic = spec_.cluster.elastic();
  if (now_ >= link_.dead_at() && !elastic) return lose_leader(std::nullopt);
  if (now_ < leader_due()) return;
  const Timeouts& limits = spec_.timeouts;
  if (phase_ == Phase::kJoining) {
    want_end(
        Kind::kTimeLimit, kExitTimedOut,
        reason::NoAnswer{std::min(limits.join, limits.job),
                         join(spec_.cluster.master_endpoints(), " or "), limits.job < limits.join});
  } else if (!elastic) {
    return lose_leader(limits.node);
  } else if (phase_ == Phase::kWorking) {
    return lose_lease({leader_endpoint_, limits.node});
  } else {
    loss_.waited = limits.join;
    want_end(Kind::kNodeLost, kExitCannotGoOn, loss_);
  }
  phase_ = Phase::kLeaving;
}

void Node::lose_leader(std::optional<Duration> silence, bool replaced) {
  const Cause cause{
      .kind = Kind::kNodeLost,
      .reason = reason::LeaderLost{spec_.cluster.leader_endpoint(), silence, replaced},
      .host = identity_.name};
  const Recovery& recovery = spec_.recovery;
  const bool restart_left = recovery.whole_job() &&
                            (attempt() < recovery.max_restarts || (attempt() > 0 && !processes()));
  if (!silence || phase_ == Phase::kCutOff || !restart_left || ending_ || told_job_is_over()) {
    if (!ending_) ending_ = cause;
    phase_ = Phase::kLeaving;
    return;
  }
  phase_ = Phase::kCutOff;
  rejoin_by_ = after(now_, std::min<Duration>(spec_.timeouts.join, 24h));
  out_.emplace_back(job_event::CutOff{cause});
  if (processes()) attempt_.cut_off = cause;
}

/// The job may go on without this node.
void Node::lose_lease(const reason::LeaderLost& loss, bool with_notice) {
  const Cause cause{.kind = Kind::kNodeLost, .reason = loss_ = loss, .host = identity_.name};
  if (processes()) attempt_.cut_off = cause;
  phase_ = parting() ? Phase::kLeaving : Phase::kCutOff;
  rejoin_by_ = after(now_, std::min<Duration>(spec_.timeouts.join, 24h));
  // A request to stop the job is for the next leader, if one comes soon.
  if (ending_) give_up_at_ = std::min(give_up_at_, now_ + kReconnectWait);
  if (!with_notice) out_.emplace_back(job_event::CutOff{cause});
}

Order Node::order() const {
  if (kill_ || told_.attempt != attempt()) return Order::kKill;
  const bool unseated = attempt_.cut_off || (processes() && !told_.position);
  if (spec_.cluster.elastic() && unseated) return Order::kKill;
  Order own = Order::kWait;
  if (ending_) own = stop_requests_ > 0 ? Order::kStopTrainers : Order::kStopAll;
  if (phase_ >= Phase::kLeaving || attempt_.cut_off) own = Order::kStopAll;
  return std::max(own, told_.order);
}

/// A notice that comes once the work is done changes nothing.
bool Node::stops_after_success() const {
  const bool notice_is_late = ending_ && ending_->kind == Kind::kResize && told_job_is_over();
  return !told_.cause && (!ending_ || notice_is_late) && !attempt_.cut_off && !has_verdict();
}

void Node::obey() {
  if (told_.attempt != attempt() && idle()) {
    attempt_ = {told_.attempt, now_ + kFirstWaitingNotice};
    if (spec_.cluster.elastic()) plan_.reset();
  }
  if (order() == Order::kWait && told_.position && attempt_.seating != told_.seating) {
    attempt_.seating = told_.seating;
    attempt_.offer.reset();
    out_.emplace_back(action::ClaimPorts{*told_.position});
  }
  if (!processes()) return;
  ProcessSet& set = *attempt_.processes;
  if (spec_.roles.back().sets_up && set.all().back().succeeded()) setup_ = set.all().back().record;
  switch (order()) {
    case Order::kWait:
    case Order::kRun: break;
    case Order::kExamine: set.examine(); break;
    case Order::kInspect: set.inspect(now_); break;
    case Order::kLinger: set.wind_down(); break;
    case Order::kStopTrainers:
    case Order::kStopAll: {
      const bool requested = told_.cause ? told_.cause->kind == Kind::kStopRequest ||
                                               told_.cause->kind == Kind::kResize
                                         : stop_requests_ > 0;
      const bool success = stops_after_success();
      if (success) set.wind_down();
      set.stop(now_,
               order() == Order::kStopAll ? ProcessSet::Who::kEveryone : ProcessSet::Who::kTrainers,
               requested ? spec_.timeouts.grace_after_request : spec_.timeouts.grace, success);
      break;
    }
    case Order::kKill: set.kill(now_); break;
  }
  set.advance(now_);
  if (const LocalProcess* left = set.unkillable()) rule_out_restart(left->record.pid);
  if (order() >= Order::kStopAll && attempt_.sweep == Attempt::Sweep::kNotYet &&
      !set.anything_alive()) {
    attempt_.sweep = Attempt::Sweep::kAsked;
    out_.emplace_back(action::Sweep{});
  }
}

std::optional<MissingNodes> Node::awaited() const {
  return phase_ != Phase::kJoining ? std::optional(told_.missing) : std::nullopt;
}

Time Node::waiting_notice_due() const {
  if (spec_.cluster.alone() || order() != Order::kWait) return kNever;
  if (phase_ != Phase::kJoining && told_.missing.count == 0) return kNever;
  const auto& said = attempt_.said_waiting_for;
  return said && *said == awaited() ? kNever : attempt_.say_waiting_at;
}

void Node::finish() {
  phase_ = Phase::kFinished;
  send_report();
  const auto own = std::make_shared<const Outcome>(
      Outcome{.job_id = job_id(),
              .cause = told_.cause && !told_.restarting ? *told_.cause : ending_,
              .attempts = attempt() + 1,
              .elapsed = now_ - born_,
              .records = processes() ? processes()->records() : std::vector<ProcessRecord>()});
  if (has_verdict() && told_.plan) {
    attempt_.processes.reset();
    plan_ = told_.plan;
  }
  out_.emplace_back(action::Finish{has_verdict() ? told_.outcome : own, has_verdict()});
}

NodeState Node::state() const {
  NodeState state{.attempt = attempt(),
                  .offered = attempt_.offer.has_value(),
                  .has_plan = processes() != nullptr};
  if (processes()) {
    processes()->describe(state);
  } else if (order() >= Order::kStopTrainers) {
    state.all_exited = state.trainers_gone = true;
  }
  if (attempt_.cut_off) ++state.failures_seen;
  state.gone = order() >= Order::kStopAll && idle() && milestones_.fits();
  state.knows_cause = told_.cause != nullptr;
  state.wants_end = ending_.has_value();
  state.wants_kill = kill_ && stop_requests_ > 1 && !parting();
  state.seating = attempt_.seating.value_or(0);
  state.cut_off = spec_.cluster.elastic() && phase_ == Phase::kCutOff;
  state.finished = phase_ == Phase::kFinished;
  return state;
}

void Node::send_report() {
  Report report{
      .node = identity_.id, .sequence = link_.send(now_), .state = state(), .ending = ending_};
  reported_ = report.state;
  if (!link_.joined())
    report.hello = {describe_job(spec_), identity_.rank,     identity_.address,
                    identity_.name,      identity_.programs, identity_.endpoint};
  milestones_.describe(now_, report);
  if (!processes()) report.offer = attempt_.offer;
  if (attempt_.cut_off) report.failures.push_back(*attempt_.cut_off);
  if (processes() && !has_verdict()) {
    processes()->describe(report);
    if (!spec_.cluster.alone()) report.quiet = now_ - attempt_.processes->hangs().last_sign();
    if (report.state.gone) report.records = processes()->records();
  }
  out_.emplace_back(action::SendToLeader{std::move(report)});
}

Progress Node::progress() const {
  return spec_.cluster.alone() && processes() ? processes()->progress() : told_.progress;
}

}  // namespace psrun

#include "orchestrator/node/node.hpp"

#include "orchestrator/invariant.hpp"

#include <csignal>

namespace psrun {

using Kind = Cause::Kind;

namespace {

/// After killing its processes, how long a node still waits for the coordinator's outcome.
constexpr Duration kLastWait = 1s;

}  // namespace

Node::Node(const JobSpec& spec, NodeIdentity identity, Time now, Actions& out)
    : spec_(spec),
      identity_(std::move(identity)),
      born_(now),
      out_(out),
      now_(now),
      leads_(identity_.leads && !spec.cluster.elastic()),
      link_(spec.timeouts, now),
      told_{.job_id = spec.job_id} {}

void Node::on(const event::Tick& /*tick*/) {
  watch_leader();
  move_on();
  obey();
  const bool known = phase_ != Phase::kJoining;
  if (parting() && known && !leads_ && idle() && !told_job_is_over()) phase_ = Phase::kLeaving;
  if (phase_ == Phase::kLeaving && idle()) return finish();
  if (now_ >= waiting_notice_due()) out_.emplace_back(waiting_.say(now_, awaited()));
  const bool beat = !spec_.cluster.alone() && now_ >= link_.beat_at();
  if ((beat || state() != reported_) &&
      !(processes() && attempt_->processes()->evidence().awaits_answer()))
    send_report();
  wake_at_ = std::max(now_, earliest_deadline());
}

Time Node::earliest_deadline() const {
  Time first = std::min(waiting_notice_due(), attempt_->next_deadline());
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
  if (processes()) attempt_->processes()->hangs().resume(now_);
}

void Node::on(const event::Suspended& event) {
  suspended_ = event.suspended;
  freeze(frozen_);
}

void Node::freeze(bool frozen) {
  frozen_ = frozen;
  if (processes()) attempt_->processes()->on(now_, event::Suspended{suspended_ || frozen_});
}

void Node::on(const event::StopRequested& event) {
  const bool is_notice = spec_.cluster.elastic() && !event.for_job &&
                         (event.signal == SIGTERM || event.signal == SIGHUP);
  if (parting() && !is_notice) {
    ending_.reset();
    stop_requests_ = 0;
  }
  if (++stop_requests_ > 1) {
    kill_ = true;
    give_up_at_ = std::min(give_up_at_, now_ + kLastWait);
    return;
  }
  if (is_notice)
    want_end(Kind::kResize, kExitSignalBase + event.signal, reason::NodeLeaving{event.source});
  want_end(Kind::kStopRequest, kExitSignalBase + event.signal,
           reason::Stopped{event.source, own_name()});
  if (processes() && processes()->anything_alive())
    out_.emplace_back(job_event::StopBegun{event.source});
  if (phase_ == Phase::kJoining && !leads_) phase_ = Phase::kLeaving;
  if (phase_ == Phase::kCutOff) give_up_at_ = std::min(give_up_at_, now_ + kLastWait);
}

void Node::on(const event::Swept& event) {
  attempt_->swept();
  for (const int pid : event.survivors) rule_out_restart(pid);
}

/// A process that outlives SIGKILL may still hold its port, its GPU or a half-written file.
void Node::rule_out_restart(int survivor) {
  if (work_goes_on()) want_end(Kind::kTrouble, kExitCannotGoOn, reason::Unkillable{survivor});
}

bool Node::work_goes_on() const {
  return told_.restarting || told_.order <= Order::kRun || told_.attempt > attempt();
}

void Node::on(const event::Abandoned& /*event*/) {
  want_end(Kind::kNodeLost, kExitCannotGoOn, reason::Killed{});
  kill_ = true;
  // Only a leader that has no successor has something left to do: it must tell the others.
  const bool tells = leads_ && !spec_.cluster.elastic();
  give_up_at_ = std::min(give_up_at_, tells ? now_ + kLastWait : now_);
}

/// It kills its processes, so that none saves what may be wrong, and does not count on the leader.
void Node::on(const reason::Bug& bug) {
  ending_ = {Kind::kTrouble, kExitCannotGoOn, bug, identity_.name};
  kill_ = true;
  give_up_at_ = std::min(give_up_at_, after(now_ + kLastWait, spec_.timeouts.grace));
}

void Node::on(const event::Trouble& event) {
  want_end(Kind::kTrouble, event.status, reason::Trouble{event.reason, own_name()});
  if (phase_ == Phase::kJoining) give_up_at_ = std::min(give_up_at_, now_ + kLatecomerWait);
}

void Node::want_end(Kind kind, int status, Reason reason) {
  if (!ending_) ending_ = {kind, status, std::move(reason), identity_.name};
}

Order Node::order() const {
  if (kill_ || told_.attempt != attempt()) return Order::kKill;
  // They may not run, even to save.
  if (frozen_) return phase_ == Phase::kCutOff ? Order::kWait : Order::kKill;
  if (unseated()) return Order::kKill;
  Order own = Order::kWait;
  if (ending_) own = stop_requests_ > 0 ? Order::kStopTrainers : Order::kStopAll;
  const bool leaves_with_work_done = parting() && processes() && processes()->all_succeeded();
  if (phase_ >= Phase::kLeaving || attempt_->is_cut_off() || leaves_with_work_done)
    own = Order::kStopAll;
  return std::max(own, told_.order);
}

/// A notice that comes once the work is done changes nothing.
bool Node::stops_after_success() const {
  const bool notice_is_late = ending_ && ending_->kind == Kind::kResize && told_job_is_over();
  return !told_.cause && (!ending_ || notice_is_late) && !attempt_->is_cut_off() && !has_verdict();
}

/// To the attempt that the leader has begun, once the last is gone. A node that has lost its seat
/// may also join the same attempt again, as a newcomer.
void Node::move_on() {
  const bool may_rejoin = processes() && !told_.position && attempt_->view() != nullptr &&
                          phase_ == Phase::kWorking && !ending_;
  if ((told_.attempt == attempt() && !may_rejoin) || !idle()) return;
  // An earlier leader may have begun to end it.
  if (told_.attempt == attempt()) told_.cause = nullptr;
  frozen_ = false;
  attempt_ = std::make_unique<LocalAttempt>(spec_, told_.attempt, out_);
  waiting_ = WaitingNotice(now_);
  if (spec_.cluster.elastic()) plan_.reset();
}

void Node::obey() {
  if (order() == Order::kWait && !awaits_own_address_ && !frozen_) attempt_->claim_ports(told_);
  ProcessSet* set = attempt_->processes();
  if (set == nullptr) return;
  if (spec_.roles.back().sets_up && set->all().back().succeeded())
    setup_ = set->all().back().record;
  invariant(order() != Order::kRun || !lease_over(),
            "a node runs processes only while its lease lasts");
  const Cause* cause = told_.cause.get();
  attempt_->obey(now_, told_,
                 {.order = order(),
                  .after_success = stops_after_success(),
                  .requested = cause != nullptr ? cause->kind == Kind::kStopRequest ||
                                                      cause->kind == Kind::kResize
                                                : stop_requests_ > 0,
                  .restart_waits = work_goes_on() && !kill_ && (!ending_ || parting()),
                  .excused = parting() && survives()});
  if (const LocalProcess* left = set->stopper().unkillable()) rule_out_restart(left->record.pid);
}

std::optional<MissingNodes> Node::awaited() const {
  return phase_ != Phase::kJoining ? std::optional(told_.missing) : std::nullopt;
}

Time Node::waiting_notice_due() const {
  return spec_.cluster.alone() || order() != Order::kWait ? kNever : waiting_.due(awaited());
}

void Node::finish() {
  phase_ = Phase::kFinished;
  send_report();
  std::shared_ptr<const Outcome> outcome = told_.outcome;
  if (!has_verdict()) {
    outcome = std::make_shared<const Outcome>(
        Outcome{.job_id = job_id(),
                .cause = told_.cause && !told_.restarting ? *told_.cause : ending_,
                .attempts = attempt() + 1,
                .elapsed = now_ - born_,
                .records = processes() ? processes()->records() : std::vector<ProcessRecord>()});
  }
  if (has_verdict() && told_.plan) {
    attempt_->drop_plan();
    plan_ = told_.plan;
  }
  // A leader that has lost its quorum cannot know whether the others go on, and may be the last.
  const bool may_go_on = spec_.cluster.elastic() && !has_verdict();
  action::Finish finish{outcome, has_verdict(), may_go_on ? lost_quorum_ : leads_};
  if (may_go_on) finish.result = ResultDuty::kIfLastOut;
  if (!joined_) finish.result = duty_of_outsider(spec_);
  out_.emplace_back(std::move(finish));
}

Progress Node::progress() const {
  return spec_.cluster.alone() && processes() ? processes()->progress() : told_.progress;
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
  if (directive.lease) lease_until_ = directive.lease->lease_until;
  if (directive.replicated) leader_endpoint_ = directive.replicated->leader.endpoint;
  if (lease_over() && !directive.outcome) return;
  if (phase_ != Phase::kWorking && !kill_) give_up_at_ = kNever;
  if (phase_ == Phase::kJoining) {
    joined_ = true;
    attempt_ = std::make_unique<LocalAttempt>(spec_, directive.attempt, out_);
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
  if (told_.attempt != attempt()) return;
  if (frozen_ && told_.position && !told_.outcome) freeze(false);
  if (attempt_->can_take(told_)) {
    const bool runs = order() == Order::kRun;
    const std::pair start(attempt(), told_.plan->version);
    invariant(!runs || std::exchange(last_started_, start) < start,
              "a node starts each plan once, and in order");
    ProcessSet& set = attempt_->take_plan(told_, runs);
    set.on(now_, event::Suspended{suspended_});
    if (setup_) set.skip_setup(*setup_);
  }
  if (!processes()) return;
  attempt_->hear(now_, told_, order());
  plan_ = attempt_->plan();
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

NodeState Node::state() const {
  NodeState state = attempt_->state();
  if (!processes() && order() >= Order::kStopTrainers)
    state.all_exited = state.trainers_gone = true;
  state.gone = order() >= Order::kStopAll && idle() && milestones_.fits();
  state.knows_cause = told_.cause != nullptr;
  state.wants_end = ending_.has_value();
  state.wants_kill = kill_ && stop_requests_ > 1 && !parting();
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
  attempt_->describe(now_, report, has_verdict());
  out_.emplace_back(action::SendToLeader{std::move(report)});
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
    // In an elastic job the job may be sound, and a scheduler should only replace this node.
    want_end(Kind::kTimeLimit,
             elastic && limits.join <= limits.job ? kExitCannotGoOn : kExitTimedOut,
             reason::NoAnswer{std::min(limits.join, limits.job),
                              join(spec_.cluster.master_endpoints(), " or "),
                              limits.job < limits.join, spec_.cluster.home_secret});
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
  attempt_->lose_other_nodes();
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
  attempt_->cut_off(cause);
}

/// The job may go on without this node.
void Node::lose_lease(const reason::LeaderLost& loss, bool with_notice) {
  const Cause cause{.kind = Kind::kNodeLost, .reason = loss_ = loss, .host = identity_.name};
  if (survives() && told_.position && !frozen_) {
    freeze(true);
  } else {
    attempt_->cut_off(cause);
    attempt_->lose_other_nodes();
  }
  phase_ = parting() && !frozen_ ? Phase::kLeaving : Phase::kCutOff;
  rejoin_by_ = after(now_, std::min<Duration>(spec_.timeouts.join, 24h));
  // A request to stop the job is for the next leader, if one comes soon.
  if (ending_) give_up_at_ = std::min(give_up_at_, now_ + kReconnectWait);
  if (!with_notice) out_.emplace_back(job_event::CutOff{cause});
}

void Node::on(const LostLeader& event) {
  lost_quorum_ |= std::exchange(leads_, false);
  lease_until_ = {};
  if (phase_ == Phase::kCutOff && !event.loss.leader.empty()) loss_ = event.loss;
  if (phase_ == Phase::kWorking) lose_lease(event.loss, event.with_notice);
}

void Node::on(const FoundLeader& event) {
  leads_ = event.leads;
  lost_quorum_ = false;
  link_.start_over(now_);
  attempt_->forget_leader();
  told_.position.reset();
  if (leads_) out_.emplace_back(action::Lead{milestones_.take(now_)});
}

}  // namespace psrun

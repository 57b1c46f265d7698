// A node's dealings with its leader: directives in, reports out, and what follows their silence.

#include "orchestrator/node/node.hpp"

namespace psrun {

using Kind = Cause::Kind;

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
    attempt_.departures = std::make_unique<DepartureLog>(spec_, *plan_, rank(), attempt());
    attempt_.prepared = order() == Order::kRun;
    if (attempt_.prepared)
      out_.emplace_back(
          action::Prepare{plan_, rank(), attempt(), name, told_.run, told_.server_key});
  }
  if (!processes()) return;
  // It is up to a heartbeat old on each of its two legs.
  if (told_.quiet)
    attempt_.processes->hangs().hear_of_sign(now_ - *told_.quiet +
                                             2 * heartbeat_interval(spec_.timeouts));
  attempt_.processes->hear(now_, told_);
  attempt_.departures->hear(told_);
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

NodeState Node::state() const {
  NodeState state{.attempt = attempt(),
                  .offered = attempt_.offer.has_value(),
                  .has_plan = processes() != nullptr};
  if (processes()) {
    processes()->describe(state);
    attempt_.departures->describe(state);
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
    attempt_.departures->describe(report);
    if (!spec_.cluster.alone()) report.quiet = now_ - attempt_.processes->hangs().last_sign();
    if (report.state.gone) report.records = processes()->records();
  }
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
  if (processes()) attempt_.departures->lose_other_nodes();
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
  if (processes()) {
    attempt_.cut_off = cause;
    attempt_.departures->lose_other_nodes();
  }
  phase_ = parting() ? Phase::kLeaving : Phase::kCutOff;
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
  attempt_.seating.reset();
  if (!processes()) attempt_.offer.reset();
  told_.position.reset();
  if (leads_) out_.emplace_back(action::Lead{milestones_.take(now_)});
}

}  // namespace psrun

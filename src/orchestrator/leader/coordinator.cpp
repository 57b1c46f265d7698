#include "orchestrator/leader/coordinator.hpp"

#include "orchestrator/leader/policies.hpp"

namespace psrun {

using Kind = Cause::Kind;

Coordinator::Coordinator(const JobSpec& spec, const NodeIdentity& self, const std::string& job_id,
                         Time now, Actions& out)
    : spec_(spec),
      born_(now),
      out_(out),
      now_(now),
      gate_(self.gate),
      nodes_(spec, self.id),
      common_{.leader = self.id, .run = self.id, .job_id = job_id, .server_key = self.server_key},
      // A job on one machine has no link that could fail, and so never wakes up to test it.
      beat_at_(spec.cluster.alone() ? kNever : now),
      phase_deadline_(spec.cluster.alone() ? kNever : after(now, spec.timeouts.join)) {}

void Coordinator::enter(Phase phase, Order order, Time deadline) {
  phase_ = phase;
  phase_deadline_ = deadline;
  if (std::exchange(attempt_.order, order) != order) queue_directives();
  wake_at_ = now_;
  if (quorum_ != nullptr) publish_record();
}

void Coordinator::weigh_failure(NodeRecord& node, const Cause& failure) {
  if (attempt_.cause || spare_attempt(node, failure)) return;
  if (attempt_.work_done && policy::follows_the_end(spec_, failure)) return;
  if (phase_ == Phase::kRunning && failure.kind != Kind::kTrouble &&
      failure.kind != Kind::kNodeLost) {
    attempt_.judge.weigh(now_, failure);
  } else if (failure.kind != Kind::kDeserter && failure.kind != Kind::kHang) {
    conclude(failure);
  }
}

/// Says whether the failure is dealt with by restarting only its process, or by doing without it.
bool Coordinator::spare_attempt(NodeRecord& node, const Cause& failure) {
  if (!attempt_.planned || !policy::is_one_exit(*plan_, failure)) return false;
  auto granted = std::ranges::find(node.respawns, failure.process, &Respawn::process);
  if (granted != node.respawns.end() && granted->life > failure.life) return true;
  const bool restarts = policy::lone_restart_can_cure(spec_, *plan_, failure) && restart_left() &&
                        phase_ == Phase::kRunning;
  if (judging() && !attempt_.work_done) return false;
  if (!restarts && !policy::tolerates(spec_, *plan_, failure, attempt_.tolerated)) return false;
  ++(restarts ? common_.restarts_used : attempt_.tolerated);
  if (granted == node.respawns.end()) granted = node.respawns.emplace(granted);
  *granted = {failure.process, failure.life + 1, !restarts};
  queue_directive(node);
  return true;
}

/// Peers fail on hearing that a process is gone, so they hear it only after every node has had a
/// first look at its own. They do not wait for the verdict, which may be waiting for them.
bool Coordinator::failures_stand() const {
  if (attempt_.work_done) return attempt_.tolerated >= spec_.recovery.tolerated;
  return attempt_.judge.has_first_evidence();
}

void Coordinator::conclude(Cause cause) {
  if (phase_ >= Phase::kAnnouncing) return;
  if (cause.kind == Kind::kNodeLost && own_fault_ && now_ < own_fault_until_) cause = *own_fault_;
  const bool curable = policy::new_attempt_can_cure(spec_, cause) && !attempt_.work_done;
  if (attempt_.cause && (!attempt_.restarting || curable)) return;
  // Before the start, a lost node just leaves its seat for whoever comes next.
  const bool may_go_on = restart_left() || calls_for_resize(spec_, cause);
  if (phase_ == Phase::kGathering && curable && (may_go_on || attempt_.number > 0)) return;

  if (never_began() && cause.kind == Kind::kTrouble) latecomers_until_ = now_ + kLatecomerWait;
  attempt_.cause_replaced = attempt_.cause != nullptr;
  attempt_.restarting = curable && may_go_on;
  if (attempt_.restarting && spec_.cluster.elastic()) hold_against_its_node(cause);
  attempt_.cause = std::make_shared<Cause>(std::move(cause));
  enter(Phase::kStopping,
        std::max(policy::first_stop_order(spec_, plan_.get(), *attempt_.cause), attempt_.order));
  queue_directives();
}

Time Coordinator::job_due() const {
  return phase_ <= Phase::kLingering || attempt_.restarting ? after(born_, spec_.timeouts.job)
                                                            : kNever;
}

MissingNodes Coordinator::missing() const {
  if (phase_ != Phase::kGathering) return {};
  return spec_.cluster.elastic() ? nodes_.shortfall(now_) : nodes_.missing();
}

Time Coordinator::phase_due() const {
  if (phase_ == Phase::kRunning) {
    if (awaits_roll_call()) return kNever;
    return std::min(attempt_.judge.next_deadline(), judging() ? kNever : last_call_ends_);
  }
  if (phase_ == Phase::kGathering && own_ending_) return kNever;
  if (phase_ == Phase::kAnnouncing && now_ < latecomers_until_) return latecomers_until_;
  const bool gathered =
      phase_ == Phase::kGathering && nodes_.complete() && nodes_.all(&NodeState::offered);
  if (!gathered) return phase_deadline_;
  return std::max(attempt_.not_before, attempt_.number > 0 ? nodes_.free_at() : Time());
}

void Coordinator::advance() {
  if (now_ >= job_due() && phase_ != Phase::kLingering) {
    const bool settling =
        phase_ == Phase::kRunning && attempt_.judge.phase() == FailureJudge::Phase::kSettling;
    conclude(settling ? attempt_.judge.verdict(nodes_)
                      : Cause{Kind::kTimeLimit, kExitTimedOut,
                              reason::TimedOut{spec_.timeouts.job, missing()}});
  }
  switch (phase_) {
    case Phase::kGathering: return gather();
    case Phase::kRunning: return run();
    case Phase::kLingering:
      if (nodes_.all(&NodeState::all_exited) || now_ >= std::min(phase_deadline_, job_due()))
        enter(Phase::kStopping, Order::kStopAll);
      return;
    case Phase::kStopping: return stop();
    case Phase::kAnnouncing: {
      const bool all_told = std::ssize(nodes_.records()) + refused_ >= spec_.cluster.node_count ||
                            now_ >= latecomers_until_;
      if (all_told && std::ranges::none_of(nodes_.records(), &NodeRecord::present))
        phase_ = Phase::kFinished;
      return;
    }
    case Phase::kFinished: return;
  }
}

void Coordinator::gather() {
  if (own_ending_) return end_without_successor();
  if (spec_.cluster.elastic()) {
    choose_nodes();
  } else if (nodes_.assign_ranks()) {
    queue_directives();
  }
  if (now_ < phase_due()) return;
  if (!nodes_.complete() || !nodes_.all(&NodeState::offered)) {
    const bool again = attempt_.number > 0;
    return conclude(
        {Kind::kTimeLimit, again ? kExitCannotGoOn : kExitTimedOut,
         reason::NotJoined{spec_.timeouts.join, missing(), spec_.cluster.control_port, again}});
  }
  Roster roster;
  for (int rank = 0; rank < nodes_.size(); ++rank) roster.push_back(nodes_.at_rank(rank)->offer);
  plan_ = std::make_shared<Plan>(make_plan(spec_, std::move(roster)));
  const auto awaited = [&](const PlannedProcess& p) { return spec_.roles[p.role].awaited; };
  if (std::ranges::none_of(plan_->processes, awaited))
    return conclude({.reason = reason::NoTrainer{}});
  for (const std::string& name : {spec_.end_with, spec_.reads_stdin}) {
    if (!name.empty() && plan_->find(name) == nullptr)
      return conclude({.status = kExitUsage, .reason = reason::NoSuchProcess{name}});
  }
  for (NodeRecord& node : nodes_.records()) node.records.clear();
  note_resize();
  last_call_ends_ = kNever;
  attempt_.planned = true;
  attempt_.began_at = now_;
  attempt_.departures = std::make_unique<DepartureRelay>(spec_, plan_, attempt_.number);
  started_at_ = std::min(started_at_, now_);
  enter(Phase::kRunning, Order::kRun);
}

void Coordinator::run() {
  const bool done = policy::work_is_done(nodes_, attempt_.is_ending);
  const bool forgiven = done && attempt_.judge.phase() == FailureJudge::Phase::kSettling &&
                        policy::follows_the_end(spec_, attempt_.judge.verdict(nodes_));
  if (!done || (judging() && !forgiven)) {
    auto cause = awaits_roll_call() ? std::nullopt : attempt_.judge.advance(now_, nodes_);
    if (cause) return conclude(std::move(*cause));
    const Order order = attempt_.judge.phase() == FailureJudge::Phase::kSettling ? Order::kExamine
                                                                                 : Order::kInspect;
    if (judging() && order != attempt_.order) enter(phase_, order);
    if (!judging() && spec_.cluster.elastic()) grow();
    return;
  }
  attempt_.work_done = true;
  // With nothing left to wait for, going straight on saves a round of messages.
  if (nodes_.all(&NodeState::all_exited)) return enter(Phase::kStopping, Order::kStopAll);
  enter(Phase::kLingering, Order::kLinger, after(now_, spec_.timeouts.server_wait));
}

void Coordinator::stop() {
  if (attempt_.order == Order::kStopTrainers && nodes_.all(&NodeState::trainers_gone))
    enter(Phase::kStopping, Order::kStopAll);
  if (!nodes_.all(&NodeState::gone)) return;
  end_attempt();
  policy::shorten_old_causes(history_);
  if (!attempt_.restarting) return announce();
  const Duration pause =
      calls_for_resize(spec_, *attempt_.cause) ? 0s : restart_pause(++common_.restarts_used);
  const int next = attempt_.number + 1;
  attempt_ = {FailureJudge(spec_.timeouts.settle), next, now_ + pause};
  if (spec_.cluster.elastic()) nodes_.unseat_all();
  last_call_ends_ = now_;
  for (NodeRecord& node : nodes_.records()) {
    node.state = {.attempt = next};
    node.offer = {};
    node.progress = {};
    node.respawns.clear();
    node.departures_heard = 0;
    node.closing = node.left_early = {};
  }
  enter(Phase::kGathering, Order::kWait, after(attempt_.not_before, spec_.timeouts.join));
  queue_directives();
}

void Coordinator::end_attempt() {
  if (!attempt_.planned) return;
  records_.clear();
  for (const NodeRecord& node : nodes_.records()) {
    for (const ProcessRecord& record : node.records) {
      if (plan_->has(record.process) && plan_->processes[record.process].node == node.rank)
        records_.push_back(record);
    }
  }
  std::ranges::sort(records_, {}, &ProcessRecord::process);
  history_.push_back({nodes_.size(), now_ - attempt_.began_at, attempt_.cause});
  out_.emplace_back(Milestone{
      .kind = Milestone::Kind::kAttemptEnded, .attempt = attempt_.number, .cause = attempt_.cause});
}

void Coordinator::announce() {
  Outcome outcome{.job_id = common_.job_id,
                  .attempts = attempt_.planned ? attempt_.number + 1 : std::max(attempt_.number, 1),
                  .elapsed = now_ - (started_at_ == kNever ? born_ : started_at_),
                  .records = std::move(records_),
                  .history = std::move(history_)};
  if (attempt_.cause) outcome.cause = *attempt_.cause;
  if (outcome.cause && outcome.cause->kind == Kind::kHang)
    outcome.stuck = attempt_.judge.findings();
  auto* late = outcome.cause && attempt_.planned
                   ? std::get_if<reason::TimedOut>(&outcome.cause->reason)
                   : nullptr;
  for (ProcessRecord& record : outcome.records) {
    const PlannedProcess& process = plan_->processes[record.process];
    if (late != nullptr && record.stopped_by_psrun && spec_.roles[process.role].awaited)
      late->still_running.push_back(process.name);
    // It ended because psrun had stopped a peer.
    const bool followed = record.exit && !record.exit->ok() &&
                          !attempt_.judge.knows(record.process) && spec_.recovery.whole_job() &&
                          !record.tolerated;
    if (followed && outcome.cause && policy::is_clean_stop(*outcome.cause))
      record.stopped_by_psrun = true;
  }
  if (!outcome.history.empty() && attempt_.planned && outcome.cause)
    outcome.history.back().cause = std::make_shared<Cause>(*outcome.cause);
  for (const NodeRecord& node : nodes_.records()) {
    if (node.present) note(Milestone::Kind::kNodeLeft, node.name);
  }
  common_.outcome = std::make_shared<Outcome>(std::move(outcome));
  enter(Phase::kAnnouncing, attempt_.order);
  queue_directives();
}

}  // namespace psrun

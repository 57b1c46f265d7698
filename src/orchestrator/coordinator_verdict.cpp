// What the coordinator decides: when the job starts, when it is over, why, and whether it restarts.

#include "orchestrator/blame.hpp"
#include "orchestrator/coordinator.hpp"
#include "planner/frameworks/world.hpp"

namespace psrun {
namespace {

using Kind = Cause::Kind;

constexpr Duration kInspectionWait = 3s;

/// Ranks that all leave without finalising, at about the same time, have harmed nobody.
constexpr Duration kDeserterWait = 1s;

constexpr std::size_t kMaxStuckShown = 64;

bool restart_can_cure(Kind kind) {
  return kind != Kind::kTrouble && kind != Kind::kTimeLimit && kind != Kind::kStopRequest;
}

/// Trainers go first, so that they can still save through their servers.
bool stops_in_order(Kind kind) { return kind == Kind::kStopRequest || kind == Kind::kTimeLimit; }

}  // namespace

void Coordinator::enter(Phase phase, Order order, Time deadline) {
  phase_ = phase;
  phase_deadline_ = deadline;
  if (order != order_) owe_all();
  order_ = order;
  deadline_ = now_;
}

bool Coordinator::restart_left() const { return restarts_used_ < spec_.recovery.max_restarts; }

void Coordinator::weigh_ending(Member& member, const Cause& ending) {
  Cause cause = ending;
  // The job can go on after any node is lost but the leader.
  if (cause.kind == Kind::kNodeLost && member.id == leader_) cause.kind = Kind::kTrouble;
  if (cause.kind == Kind::kStopRequest) latecomers_until_ = {};
  conclude(std::move(cause));
}

void Coordinator::weigh_failure(Member& member, const Cause& failure) {
  if (cause_ || phase_ == Phase::kInspecting || restart_alone(member, failure)) return;
  const bool running = phase_ == Phase::kRunning || phase_ == Phase::kSettling;
  if (failure.kind == Kind::kDeserter) {
    if (!deserter_) deserter_ = failure;
  } else if (failure.kind == Kind::kHang) {
    // While settling, the hang is explained: a peer has failed.
    if (phase_ != Phase::kRunning) return;
    suspect_ = failure;
    enter(Phase::kInspecting, Order::kInspect, now_ + kInspectionWait);
  } else if (failure.kind == Kind::kVictim && running && deserter_ && tally_.uses_pmi > 0) {
    conclude(*deserter_);
  } else if (failure.kind == Kind::kVictim && running) {
    if (phase_ == Phase::kSettling) return;
    suspect_ = failure;
    enter(Phase::kSettling, order_, after(now_, spec_.timeouts.settle));
  } else {
    conclude(failure);
  }
}

/// Says whether the failure is dealt with by restarting only its process.
bool Coordinator::restart_alone(Member& member, const Cause& failure) {
  const bool exit = failure.kind == Kind::kFailure || failure.kind == Kind::kVictim;
  if (!spec_.recovery.trainer_only || !exit || !planned_) return false;
  if (failure.process < 0 || failure.process >= std::ssize(plan_->processes) ||
      spec_.roles[plan_->processes[failure.process].role].name != kTrainerRole) {
    return false;
  }
  auto granted = std::ranges::find(member.respawns, failure.process, &Respawn::process);
  if (granted != member.respawns.end() && granted->life > failure.life) return true;
  if (phase_ != Phase::kRunning || !restart_left()) return false;
  ++restarts_used_;
  if (granted == member.respawns.end()) granted = member.respawns.emplace(granted);
  *granted = {failure.process, failure.life + 1};
  owe(member);
  return true;
}

void Coordinator::conclude(Cause cause) {
  if (phase_ >= Phase::kAnnouncing) return;
  const bool curable = restart_can_cure(cause.kind) && !spec_.recovery.trainer_only && !work_done_;
  if (cause_ && (!restarting_ || curable)) return;
  // Before the start, a lost node just leaves its seat for whoever comes next.
  if (phase_ == Phase::kGathering && curable && (restart_left() || attempt_ > 0)) return;

  if (!planned_ && attempt_ == 0 && cause.kind == Kind::kTrouble) {
    latecomers_until_ = now_ + kLatecomerWait;
  }
  cause_replaced_ = cause_ != nullptr;
  restarting_ = curable && restart_left();
  const Order order = stops_in_order(cause.kind) ? Order::kStopTrainers : Order::kStopAll;
  cause_ = std::make_shared<Cause>(std::move(cause));
  enter(Phase::kStopping, std::max(order, order_));
  owe_all();
}

void Coordinator::advance() {
  const bool may_time_out = phase_ < Phase::kLingering || restarting_;
  if (may_time_out && due(after(born_, spec_.timeouts.job))) {
    const std::string missing = phase_ == Phase::kGathering ? members_.missing() : "";
    conclude(phase_ == Phase::kSettling
                 ? *suspect_
                 : Cause{.kind = Kind::kTimeLimit,
                         .status = kExitTimedOut,
                         .reason = cat("the job did not end within --timeout (",
                                       format_duration(spec_.timeouts.job), ")",
                                       missing.empty() ? "" : "; it was waiting for ", missing)});
  }
  switch (phase_) {
    case Phase::kGathering: return gather();
    case Phase::kRunning: return run();
    case Phase::kSettling:
      if (tally_.all_exited == tally_.present || due(phase_deadline_)) conclude(*suspect_);
      return;
    case Phase::kInspecting:
      if (tally_.inspected == tally_.present || due(phase_deadline_)) name_the_hung();
      return;
    case Phase::kLingering:
      if (tally_.all_exited == tally_.present || due(phase_deadline_) ||
          due(after(born_, spec_.timeouts.job))) {
        enter(Phase::kStopping, Order::kStopAll);
      }
      return;
    case Phase::kStopping: return stop();
    case Phase::kAnnouncing: {
      const int told = static_cast<int>(members_.all().size()) + refused_;
      const bool all_told = told >= spec_.cluster.node_count || due(latecomers_until_);
      if (tally_.present == 0 && all_told) phase_ = Phase::kFinished;
      return;
    }
    case Phase::kFinished: return;
  }
}

void Coordinator::gather() {
  const int node_count = spec_.cluster.node_count;
  if (tally_.present == node_count && members_.assign_ranks()) owe_all();
  if (tally_.offered < node_count) {
    if (!due(phase_deadline_)) return;
    const std::string missing = members_.missing();
    return conclude({
        .kind = Kind::kTimeLimit,
        .status = attempt_ == 0 ? kExitTimedOut : kExitCannotGoOn,
        .reason = cat("gave up after --join_timeout (", format_duration(spec_.timeouts.join),
                      ") waiting for ", missing.empty() ? "the nodes' ports" : missing,
                      attempt_ == 0 ? "" : " to come back"),
        .remedy = cat("run the same command there, with the same secret, and open port ",
                      spec_.cluster.control_port, " on the leader"),
    });
  }
  if (!due(start_not_before_)) return;

  Roster roster;
  for (int rank = 0; rank < node_count; ++rank) roster.push_back(members_.at_rank(rank)->offer);
  plan_ = std::make_shared<Plan>(make_plan(spec_, std::move(roster)));
  const auto awaited = [&](const PlannedProcess& p) { return spec_.roles[p.role].awaited; };
  if (std::ranges::none_of(plan_->processes, awaited)) {
    return conclude({.reason = "no node has a trainer to run; check the counts and the GPUs"});
  }
  const int ranks = world_size(spec_, *plan_);
  fence_nodes_ = static_cast<int>(std::ranges::count_if(
      plan_->by_node, [&](const auto& local) { return !local.empty() && local.front() < ranks; }));
  for (Member& member : members_.all()) member.records.clear();
  planned_ = true;
  started_at_ = std::min(started_at_, now_);
  enter(Phase::kRunning, Order::kRun);
}

void Coordinator::run() {
  if (tally_.awaited_done == spec_.cluster.node_count) {
    work_done_ = true;
    // With nothing left to wait for, going straight on saves a round of messages.
    if (tally_.all_exited == tally_.present) return enter(Phase::kStopping, Order::kStopAll);
    return enter(Phase::kLingering, Order::kLinger, after(now_, spec_.timeouts.server_wait));
  }
  if (deserter_ && tally_.uses_pmi > 0) {
    deserter_due_ = std::min(deserter_due_, now_ + kDeserterWait);
    if (due(deserter_due_)) conclude(*deserter_);
  }
}

void Coordinator::name_the_hung() {
  rank_findings(findings_);
  findings_.resize(std::min(findings_.size(), kMaxStuckShown));
  conclude(findings_.empty() ? *suspect_ : findings_.front().cause);
}

void Coordinator::stop() {
  if (order_ == Order::kStopTrainers && tally_.trainers_gone == tally_.present) {
    enter(Phase::kStopping, Order::kStopAll);
  }
  if (tally_.gone < tally_.present) return;
  if (!restarting_) return announce();
  ++restarts_used_;
  restart();
}

void Coordinator::restart() {
  ++attempt_;
  planned_ = restarting_ = cause_replaced_ = false;
  cause_.reset();
  suspect_.reset();
  deserter_.reset();
  deserter_due_ = kNever;
  findings_.clear();
  open_fence_ = {};
  fence_arrivals_ = 0;
  passed_fence_.reset();
  tally_ = {};
  for (Member& member : members_.all()) {
    member.state = {.attempt = attempt_};
    member.offer = {};
    member.progress = {};
    tally_.add(member, +1);
  }
  start_not_before_ = now_ + restart_pause(attempt_);
  enter(Phase::kGathering, Order::kWait, after(start_not_before_, spec_.timeouts.join));
  owe_all();
}

void Coordinator::announce() {
  Outcome outcome{.job_id = job_id_,
                  .attempts = planned_ ? attempt_ + 1 : std::max(attempt_, 1),
                  .elapsed = now_ - (started_at_ == kNever ? born_ : started_at_)};
  for (const Member& member : members_.all()) {
    for (const ProcessRecord& record : member.records) {
      const bool its_own = plan_ && record.process >= 0 &&
                           record.process < std::ssize(plan_->processes) &&
                           plan_->processes[record.process].node == member.rank;
      if (its_own) outcome.records.push_back(record);
    }
  }
  std::ranges::sort(outcome.records, {}, &ProcessRecord::process);
  if (cause_) outcome.cause = *cause_;
  if (cause_ && cause_->kind == Kind::kHang) outcome.stuck = findings_;
  if (cause_ && cause_->kind == Kind::kTimeLimit && planned_) {
    Strings late;
    for (const ProcessRecord& record : outcome.records) {
      const PlannedProcess& process = plan_->processes[record.process];
      if (record.stopped_by_psrun && spec_.roles[process.role].awaited)
        late.push_back(process.name);
    }
    if (!late.empty()) outcome.cause->reason += "; still running: " + abridged(late);
  }
  outcome_ = std::make_shared<Outcome>(std::move(outcome));
  enter(Phase::kAnnouncing, order_);
  owe_all();
}

}  // namespace psrun

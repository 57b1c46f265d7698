#include "orchestrator/node/node.hpp"

#include <csignal>

namespace psrun {

using Kind = Cause::Kind;

namespace {

/// After killing its processes, how long a node still waits for the coordinator's outcome.
constexpr Duration kLastWait = 1s;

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
  if (processes()) first = std::min(first, attempt_.departures->next_deadline());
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
  attempt_.sweep = Attempt::Sweep::kDone;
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

void Node::on(const event::Trouble& event) {
  want_end(Kind::kTrouble, event.status, reason::Trouble{event.reason, own_name()});
  if (phase_ == Phase::kJoining) give_up_at_ = std::min(give_up_at_, now_ + kLatecomerWait);
}

void Node::want_end(Kind kind, int status, Reason reason) {
  if (!ending_) ending_ = {kind, status, std::move(reason), identity_.name};
}

Order Node::order() const {
  if (kill_ || told_.attempt != attempt()) return Order::kKill;
  const bool unseated = attempt_.cut_off || (processes() && !told_.position);
  if (spec_.cluster.elastic() && unseated) return Order::kKill;
  Order own = Order::kWait;
  if (ending_) own = stop_requests_ > 0 ? Order::kStopTrainers : Order::kStopAll;
  const bool leaves_with_work_done = parting() && processes() && processes()->all_succeeded();
  if (phase_ >= Phase::kLeaving || attempt_.cut_off || leaves_with_work_done) own = Order::kStopAll;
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
    case Order::kInspect: set.inspect(now_, told_.hang_limit); break;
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
               requested ? spec_.timeouts.grace_after_request : spec_.timeouts.grace, success,
               requested);
      break;
    }
    case Order::kKill: set.kill(now_); break;
  }
  attempt_.departures->observe(now_, set, told_.failures_stand || order() >= Order::kStopTrainers);
  if (attempt_.prepared) attempt_.departures->write(out_);
  set.be_patient_with_the_killed(work_goes_on() && !kill_ && (!ending_ || parting()));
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
    attempt_.departures.reset();
    plan_ = told_.plan;
  }
  // A leader that has lost its quorum cannot know whether the others go on, and may be the last.
  const bool may_go_on = spec_.cluster.elastic() && !has_verdict();
  action::Finish finish{has_verdict() ? told_.outcome : own, has_verdict(),
                        may_go_on ? lost_quorum_ : leads_};
  if (may_go_on) finish.result = action::Finish::Result::kIfLastOut;
  if (!joined_) finish.result = action::Finish::result_of_outsider(spec_);
  out_.emplace_back(std::move(finish));
}

Progress Node::progress() const {
  return spec_.cluster.alone() && processes() ? processes()->progress() : told_.progress;
}

}  // namespace psrun

#include "orchestrator/node.hpp"

namespace psrun {
namespace {

/// After killing its processes, how long a node still waits for the coordinator's outcome.
constexpr Duration kFarewellWait = 1s;

constexpr Duration kRedialInterval = 5s;
constexpr Duration kFirstWaitingNotice = 500ms;
constexpr Duration kWaitingNoticeInterval = 2s;

}  // namespace

Node::Node(const JobSpec& spec, NodeIdentity identity, Time now)
    : spec_(spec),
      identity_(std::move(identity)),
      born_(now),
      now_(now),
      job_id_(spec.job_id),
      heard_at_(now),
      say_waiting_at_(now + kFirstWaitingNotice) {}

NodeActions Node::step(Time now, const NodeEvent& event) {
  if (finished_) return {};
  now_ = now;
  // Output only ever postpones a deadline, and is too frequent to earn a Tick.
  if (!std::holds_alternative<event::Printed>(event)) deadline_ = now;
  std::visit([this](const auto& alternative) { on(alternative); }, event);
  return std::exchange(out_, {});
}

Time Node::next_deadline() const { return finished_ ? kNever : deadline_; }

bool Node::due(Time deadline) {
  if (deadline > now_) deadline_ = std::min(deadline_, deadline);
  return deadline <= now_;
}

void Node::on(const Tick& /*tick*/) {
  deadline_ = kNever;
  check_leader();
  obey();
  if (crew_) {
    crew_->advance(now_, out_);
    deadline_ = std::min(deadline_, crew_->next_deadline());
  }
  if (own_order() >= Order::kStopAll && sweep_ == Sweep::kNotYet && crew_ &&
      !crew_->anything_alive()) {
    sweep_ = Sweep::kAsked;
    out_.emplace_back(action::Sweep{});
  }
  if ((outcome_ || alone_) && idle()) return finish();
  say_who_is_awaited();
  send_report(identity_.leads || !due(beat_at_));
  if (!identity_.leads) due(beat_at_);
}

void Node::on(const event::Heard& event) {
  const Directive& directive = event.directive;
  if (alone_ || outcome_) return;
  if (directive.protocol != kProtocolVersion || !directive.refusal.empty()) {
    // To a node that is already in, this comes from a new job on its dead leader's port.
    if (leader_ != 0) return lose_leader("another job has its port", false);
    want_end(Cause::Kind::kTrouble, kExitCannotGoOn,
             !directive.refusal.empty()
                 ? directive.refusal
                 : cat("the nodes disagree: the protocol version is ", directive.protocol,
                       " on the leader but ", kProtocolVersion, " here; install the same psrun"));
    return give_up();
  }
  if (leader_ == 0) admit(directive);
  if (directive.leader != leader_ || directive.sequence <= newest_directive_) return;
  newest_directive_ = directive.sequence;
  heard_at_ = now_;
  rejoin_by_ = kNever;
  if (directive.heard > sequence_at_drop_) dropped_at_ = kNever;
  learn(directive);
}

void Node::admit(const Directive& directive) {
  leader_ = directive.leader;
  job_id_ = directive.job_id;
  attempt_ = announced_attempt_ = directive.attempt;
  if (!kill_) give_up_at_ = kNever;
  out_.emplace_back(action::OpenLogs{leader_, job_id_});
}

void Node::learn(const Directive& directive) {
  if (directive.attempt > announced_attempt_) cause_.reset();
  announced_attempt_ = directive.attempt;
  rank_ = directive.rank;
  order_ = directive.order;
  restarting_ = directive.restarting;
  waiting_for_ = directive.waiting_for;
  job_progress_ = directive.progress;
  outcome_ = directive.outcome;
  if (directive.cause) {
    if (restarting_ && !cause_) {
      out_.emplace_back(action::ShowRestart{
          *directive.cause,
          cat("restarting the job in ", format_duration(restart_pause(directive.attempt + 1)),
              " (restart ", directive.attempt + 1, " of ", spec_.recovery.max_restarts, ")")});
    }
    cause_ = directive.cause;
  }
  if (directive.attempt != attempt_) return;

  if (directive.plan && !crew_ && offer_ && rank_) {
    plan_ = directive.plan;
    crew_.emplace(spec_, plan_, *rank_, attempt_);
    if (own_order() == Order::kRun) out_.emplace_back(action::Prepare{plan_, *rank_, attempt_});
  }
  if (!crew_) return;
  if (directive.fence) crew_->pass_fence(*directive.fence, out_);
  if (own_order() != Order::kRun) return;
  for (const Respawn& respawn : directive.respawns) crew_->respawn(now_, respawn, out_);
}

void Node::on(const event::LinkDropped& /*event*/) {
  if (leader_ == 0 || dropped_at_ != kNever) return;
  dropped_at_ = now_;
  sequence_at_drop_ = sequence_;
  beat_at_ = now_;
}

void Node::on(const event::KeysRefused& /*event*/) {
  // Once or twice may be a leader that was just ending.
  if (leader_ != 0 || ++keys_refused_ != 3) return;
  out_.emplace_back(action::Notice{
      true, cat(leader_name(), " refuses this node's keys: its secret or --job_id differs, or ",
                "another program has that port; still trying")});
}

void Node::on(const event::PortsClaimed& event) { offer_ = event.offer; }

void Node::on(const event::Swept& /*event*/) { sweep_ = Sweep::kDone; }

void Node::on(const event::StopRequested& event) {
  if (++stop_requests_ == 1) {
    const bool many = spec_.cluster.node_count > 1;
    want_end(Cause::Kind::kStopRequest, kExitSignalBase + event.signal,
             cat("stopped by ", event.source, many ? " on " + identity_.name : ""));
    if (crew_ && crew_->anything_alive()) {
      out_.emplace_back(action::Notice{
          false, cat(event.source, ": stopping the trainers, then the servers; a second signal ",
                     "kills them at once")});
    }
    if (leader_ == 0 && !identity_.leads) give_up();
    return;
  }
  kill_ = true;
  give_up_at_ = std::min(give_up_at_, now_ + kFarewellWait);
}

void Node::on(const event::Abandoned& /*event*/) {
  want_end(Cause::Kind::kNodeLost, kExitCannotGoOn,
           cat("psrun on ", identity_.name, " was killed"));
  kill_ = true;
  // Only the leader has something left to do: its coordinator must tell the others.
  give_up_at_ = std::min(give_up_at_, identity_.leads ? now_ + kFarewellWait : now_);
}

void Node::on(const event::Trouble& event) {
  const std::string where = spec_.cluster.node_count > 1 ? cat("on ", identity_.name, ": ") : "";
  want_end(Cause::Kind::kTrouble, event.status, where + event.reason);
  if (leader_ == 0) give_up_at_ = std::min(give_up_at_, now_ + kLatecomerWait);
}

void Node::want_end(Cause::Kind kind, int status, std::string reason) {
  if (!ending_)
    ending_ = {.kind = kind, .status = status, .reason = std::move(reason), .host = identity_.name};
}

std::string Node::leader_name() const {
  return cat("the leader at ", spec_.cluster.leader, ":", spec_.cluster.control_port);
}

void Node::check_leader() {
  if (alone_ || outcome_) return;
  if (due(give_up_at_)) return give_up();
  if (identity_.leads) return;
  const Timeouts& limits = spec_.timeouts;
  if (due(std::max(heard_at_ + 4 * heartbeat_interval(limits), redial_at_))) {
    redial_at_ = now_ + kRedialInterval;
    out_.emplace_back(action::Redial{});
  }
  if (leader_ == 0) {
    if (!due(after(born_, std::min(limits.join, limits.job)))) return;
    want_end(Cause::Kind::kTimeLimit, kExitTimedOut,
             cat(leader_name(), " did not answer within ",
                 limits.join <= limits.job ? "--join_timeout (" : "--timeout (",
                 format_duration(std::min(limits.join, limits.job)), "); check that it runs with ",
                 "the same secret and --job_id, and that its port is open"));
    return give_up();
  }
  if (due(after(dropped_at_, kReconnectWait))) {
    return lose_leader("its psrun is gone", false);
  }
  if (rejoin_by_ != kNever ? due(rejoin_by_) : due(after(heard_at_, silence_limit(limits)))) {
    lose_leader(cat("nothing heard for --node_timeout (", format_duration(limits.node), ")"),
                rejoin_by_ == kNever);
  }
}

void Node::lose_leader(const std::string& why, bool may_return) {
  // The leader may yet hear this, so it says whose view it is.
  const std::string reason = cat(identity_.name, " lost ", leader_name(), ": ", why);
  const Recovery& recovery = spec_.recovery;
  const bool restart_left =
      !recovery.trainer_only && (attempt_ < recovery.max_restarts || (attempt_ > 0 && !crew_));
  const bool job_over =
      ending_ || (cause_ && !restarting_) || (order_ >= Order::kLinger && !restarting_);
  if (!may_return || !restart_left || job_over) {
    want_end(Cause::Kind::kNodeLost, kExitCannotGoOn, reason);
    return give_up();
  }
  out_.emplace_back(action::Notice{true, reason + "; waiting for it to restart the job"});
  rejoin_by_ = after(now_, std::min<Duration>(spec_.timeouts.join, 24h));
  due(rejoin_by_);
  if (!crew_) return;
  cut_off_ = {.kind = Cause::Kind::kNodeLost, .reason = reason, .host = identity_.name};
}

void Node::give_up() { alone_ = true; }

/// The coordinator's order, or a stronger one where this node cannot wait for it.
Order Node::own_order() const {
  if (kill_ || announced_attempt_ > attempt_) return Order::kKill;
  Order own = Order::kWait;
  if (ending_) own = stop_requests_ > 0 ? Order::kStopTrainers : Order::kStopAll;
  if (alone_ || outcome_ || cut_off_) own = Order::kStopAll;
  return std::max(own, order_);
}

bool Node::idle() const { return !crew_ || sweep_ == Sweep::kDone; }

void Node::obey() {
  if (announced_attempt_ > attempt_ && idle()) begin_attempt();
  const Order order = own_order();
  if (order == Order::kWait && rank_ && !claiming_) {
    claiming_ = true;
    out_.emplace_back(action::ClaimPorts{*rank_});
  }
  if (!crew_) return;
  switch (order) {
    case Order::kWait:
    case Order::kRun: break;
    case Order::kInspect: crew_->inspect(now_, out_); break;
    case Order::kLinger: crew_->wind_down(); break;
    case Order::kStopTrainers:
    case Order::kStopAll: stop_crew(); break;
    case Order::kKill: crew_->kill(now_, out_); break;
  }
}

void Node::stop_crew() {
  const bool requested = cause_ ? cause_->kind == Cause::Kind::kStopRequest : stop_requests_ > 0;
  const bool success = !cause_ && !ending_ && !cut_off_ && !outcome_;
  if (success) crew_->wind_down();
  crew_->stop(now_, own_order() == Order::kStopAll ? Crew::Who::kEveryone : Crew::Who::kTrainers,
              requested ? spec_.timeouts.grace_after_request : spec_.timeouts.grace, success, out_);
}

void Node::begin_attempt() {
  attempt_ = announced_attempt_;
  claiming_ = false;
  offer_.reset();
  crew_.reset();
  cut_off_.reset();
  sweep_ = Sweep::kNotYet;
  said_waiting_for_.clear();
  say_waiting_at_ = now_ + kFirstWaitingNotice;
}

void Node::say_who_is_awaited() {
  if (spec_.cluster.node_count == 1 || own_order() != Order::kWait) return;
  const std::string awaited = leader_ == 0 ? leader_name() : waiting_for_;
  if (awaited.empty() || awaited == said_waiting_for_ || !due(say_waiting_at_)) return;
  said_waiting_for_ = awaited;
  say_waiting_at_ = now_ + kWaitingNoticeInterval;
  out_.emplace_back(action::Notice{false, "waiting for " + awaited});
}

void Node::finish() {
  finished_ = true;
  if (!outcome_) {
    Outcome own{.job_id = job_id_,
                .cause = cause_ && !restarting_ ? *cause_ : ending_,
                .attempts = attempt_ + 1,
                .elapsed = now_ - born_};
    if (crew_) own.records = crew_->records();
    send_report(false);
    out_.emplace_back(action::Finish{std::make_shared<Outcome>(std::move(own)), false});
    return;
  }
  send_report(false);
  out_.emplace_back(action::Finish{outcome_, true});
}

NodeState Node::state() const {
  NodeState state{
      .attempt = attempt_, .offered = offer_.has_value(), .has_plan = crew_.has_value()};
  const Order order = own_order();
  if (crew_) {
    crew_->describe(state);
  } else if (order >= Order::kStopTrainers) {
    state.all_exited = state.trainers_gone = true;
  }
  if (cut_off_) ++state.failures_seen;
  state.gone = order >= Order::kStopAll && idle();
  state.knows_cause = cause_ != nullptr;
  state.wants_end = ending_.has_value();
  state.wants_kill = kill_ && stop_requests_ > 1;
  state.finished = finished_;
  return state;
}

void Node::send_report(bool only_if_changed) {
  const NodeState current = state();
  if (only_if_changed && sequence_ > 0 && current == reported_) return;
  reported_ = current;
  beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
  Report report{.node = identity_.id, .sequence = ++sequence_, .state = current, .ending = ending_};
  if (leader_ == 0) {
    report.hello = {describe_job(spec_), identity_.rank, identity_.address, identity_.name};
  }
  if (!crew_) report.offer = offer_;
  if (cut_off_) report.failures.push_back(*cut_off_);
  if (crew_ && !outcome_) {
    crew_->describe(report);
    if (current.gone) report.records = crew_->records();
  }
  out_.emplace_back(action::Send{std::move(report)});
}

Progress Node::progress() const {
  return spec_.cluster.node_count == 1 && crew_ ? crew_->progress() : job_progress_;
}

std::string_view Node::activity() const {
  const Order order = own_order();
  if (order == Order::kWait) return "waiting";
  if (order == Order::kRun) return "running";
  return cause_ || ending_ || order == Order::kInspect ? "stopping" : "finishing";
}

}  // namespace psrun

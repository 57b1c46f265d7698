#include "orchestrator/leader/coordinator.hpp"

#include "orchestrator/invariant.hpp"
#include "orchestrator/leader/elastic/elastic_ranks.hpp"
#include "orchestrator/leader/fixed_ranks.hpp"
#include "orchestrator/leader/restart_policy.hpp"
#include "orchestrator/leader/results.hpp"

namespace psrun {

using Kind = Cause::Kind;
using enum JobPhase;

/// A tick looks at every node. So that the work grows only in line with the nodes, a larger job
/// has fewer ticks, each for more reports: they are 1 ms apart with 100 nodes.
constexpr Duration kRestPerNode = 10us;

Coordinator::Coordinator(const JobSpec& spec, const NodeIdentity& self, Directive common,
                         Time born_at, Time now, Actions& out)
    : spec_(spec),
      now_(now),
      // A job on one machine has no link that could fail, and so never wakes up to test it.
      beat_at_(spec.cluster.alone() ? kNever : now),
      nodes_(spec.timeouts, self.id),
      view_{spec, self.id, born_at, now_, record_, attempt_, nodes_, queue_, out},
      admission_(view_, self),
      common_(std::move(common)) {}

Coordinator::Coordinator(const JobSpec& spec, const NodeIdentity& self, const std::string& job_id,
                         Time now, Actions& out)
    : Coordinator(
          spec, self,
          {.leader = self.id, .run = self.id, .job_id = job_id, .server_key = self.server_key}, now,
          now, out) {
  ranks_ = std::make_unique<FixedRanks>(view_);
}

Coordinator::Coordinator(const JobSpec& spec, const NodeIdentity& self, QuorumTracker& quorum,
                         const LastTerm& last_term, Time now, Actions& out)
    : Coordinator(spec, self,
                  {.leader = self.id,
                   .run = quorum.replicated()->run,
                   .job_id = quorum.replicated()->job_id,
                   .server_key = quorum.replicated()->server_key},
                  last_term.job_born_at, now, out) {
  auto ranks = std::make_unique<ElasticRanks>(view_, quorum);
  attempt_.number = quorum.replicated()->record.attempts_begun;
  if (last_term.leader != 0) record_ = ranks->take_over(self, last_term);
  ranks_ = std::move(ranks);
  if (last_term.leader == 0) return;
  if (nodes_.has_inherited_attempt()) {
    resume_attempt(last_term);
  } else if (record_.outcome) {
    enter(kAnnouncing, Order::kKill);
  } else if (record_.work_done || record_.final_cause) {
    attempt_.cause = record_.final_cause;
    enter(kStopping, Order::kKill);
  } else {
    enter(kGathering, Order::kWait);
  }
}

/// The last leader's processes have outlived it.
void Coordinator::resume_attempt(const LastTerm& last_term) {
  attempt_.number = record_.attempts_begun - 1;
  attempt_.planned = true;
  last_leaders_end_ = last_term.cause;
  news_->begin();
  resizer_.emplace(view_, record_);
  enter(kRunning, Order::kRun);
  for (NodeRecord* node : std::vector(nodes_.seats())) {
    if (node == nullptr || node->takes_part()) continue;
    const Cause lost{.kind = Kind::kNodeLost, .reason = reason::NodeLost{}, .host = node->name};
    do_without(*node, node->id == last_term.leader ? last_term.cause : lost);
  }
}

void Coordinator::on(const event::Tick& /*tick*/) {
  wake_at_ = kNever;
  rested_at_ = now_ + (spec_.cluster.alone() ? 0 : std::ssize(nodes_.records())) * kRestPerNode;
  const bool is_heartbeat = now_ >= beat_at_;
  if (is_heartbeat || now_ >= nodes_.next_check()) {
    for (const Loss& loss : ranks_->find_losses()) lose(loss);
  }
  advance();
  publish_view();
  const Time ranks_due = ranks_->tick(is_heartbeat);
  const Time news_due = news_->publish();
  if (is_heartbeat) heartbeat();
  for (const NodeRecord* node : queue_.take()) {
    Directive directive = directive_for(*node);
    ranks_->complete(*node, directive);
    view_.out.emplace_back(action::SendToNode{node->route, std::move(directive)});
  }
  wake_at_ = std::max(
      now_,
      std::min({wake_at_, beat_at_, ranks_due, news_due, nodes_.next_check(), job_due(),
                phase_due(), resizer_ && !record_.outcome ? resizer_->next_deadline() : kNever}));
}

void Coordinator::publish_view() {
  if (resizer_ && !record_.outcome) resizer_->views().advance();
  if (std::exchange(told_view_, record_.view) == record_.view) return;
  ranks_->record_changed();
  view_.tell_all();
}

void Coordinator::heartbeat() {
  beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
  ranks_->heartbeat();
  common_.missing = missing();
  common_.progress = {};
  for (const NodeRecord& node : nodes_.records()) common_.progress += node.progress;
  view_.tell_all();
}

void Coordinator::resume(Time now) {
  nodes_.resume(now);
  const NodeRecord* own = nodes_.find(view_.self);
  if (own == nullptr || now - now_ < spec_.timeouts.node) return;
  own_fault_ = {
      .kind = Kind::kNodeLost, .reason = reason::LeaderHeldUp{now - now_}, .host = own->name};
  own_fault_until_ = after(now, after(silence_limit(spec_.timeouts), kReconnectWait));
}

void Coordinator::on(const event::Reported& event) {
  const bool is_new = nodes_.find(event.report.node) == nullptr;
  auto sender = admission_.receive(event, *ranks_);
  if (auto* refusal = std::get_if<Reason>(&sender))
    return conclude({.reason = std::move(*refusal)});
  NodeRecord* node = std::get<NodeRecord*>(sender);
  if (node == nullptr) return;
  if (is_new) common_.missing = {};
  absorb(*node, event.report);
}

void Coordinator::on(const event::ElectionHeard& event) {
  if (!event.message.goodbye) return;
  if (auto cause = ranks_->node_said_goodbye(event.message))
    do_without(*nodes_.find(event.message.node), std::move(*cause));
}

void Coordinator::absorb(NodeRecord& node, const Report& report) {
  for (std::int64_t number = report.first_milestone;
       const Milestone& milestone : report.milestones) {
    if (number++ < node.milestones_heard) continue;
    node.milestones_heard = number;
    view_.out.emplace_back(milestone);
  }
  if (auto ending = report.ending ? ranks_->node_wants_end(node, report) : std::nullopt) {
    if (ending->kind == Kind::kStopRequest) latecomers_until_ = {};
    ends_only_its_node(spec_, *ending) ? do_without(node, std::move(*ending))
                                       : conclude(std::move(*ending));
  }
  if (report.state.wants_kill && attempt_.phase == kStopping && attempt_.order != Order::kKill)
    enter(kStopping, Order::kKill);
  if (const auto loss = ranks_->check_lease(node, report.state)) lose(*loss);
  if (report.state.attempt == attempt_.number && !record_.outcome) {
    if (!node.spare) absorb_attempt(node, report);
    if (node.spare && resizer_) resizer_->hear_spare(node, report);
  }
  if (report.state.finished && !record_.outcome) view_.note(Milestone::Kind::kNodeLeft, node.name);
  if (report.state.finished) node.present = false;
}

void Coordinator::absorb_attempt(NodeRecord& node, const Report& report) {
  const NodeState before = std::exchange(node.state, report.state);
  if (report.offer && node.rank && node.state.seating == ranks_->seating() &&
      offer_fits(spec_, {*node.rank, nodes_.size()}, *report.offer))
    node.offer = *report.offer;
  if (node.offer.ports.empty()) node.state.offered = false;
  news_->hear(node, before, report);
  if (resizer_) resizer_->views().hear(node);
  if (node.state.inspected && !before.inspected && attempt_.phase == kRunning)
    attempt_.judge.add(report.findings);
  if (node.state.gone && node.state.has_plan) node.records = report.records;
  node.progress = report.progress;
  node.closing = report.closing;
  node.dying = report.dying;
  node.left_early = report.left_early;
  // It is back by itself, and offers ports only once its old processes are gone.
  if (node.id == node.lost_id) node.busy_until = {};
  for (const Cause& failure : report.failures) weigh_failure(node, failure);
  // The last leader may have begun to end the attempt, or may not have got the plan to this node.
  const bool cannot_go_on = !node.state.has_plan || (node.state.halted && !report.ending);
  if (std::exchange(node.is_inherited, false) && cannot_go_on && !attempt_.judging())
    conclude(*last_leaders_end_);
}

Directive Coordinator::directive_for(const NodeRecord& node) {
  ++common_.sequence;
  Directive directive = common_;
  directive.heard = node.sequence;
  directive.attempt = attempt_.number;
  directive.milestones_heard = node.milestones_heard;
  directive.restarts_used = record_.restarts_used;
  directive.seating = ranks_->seating();
  directive.outcome = record_.outcome;
  const bool lacks_plan =
      !node.state.has_plan || (record_.plan && node.state.plan_version != record_.plan->version);
  if (record_.outcome && (node.spare || lacks_plan)) directive.plan = record_.plan;
  if (!node.spare) directive.order = attempt_.order;
  if (resizer_) resizer_->add_to(directive, node);
  if (node.spare) return directive;
  if (node.rank) directive.position = {*node.rank, nodes_.size()};
  directive.restarting = attempt_.restarting;
  directive.respawns = node.respawns;
  directive.hang_limit = attempt_.judge.hang_limit();
  news_->add_to(directive, node);
  if (attempt_.planned && lacks_plan) directive.plan = record_.plan;
  if (!record_.outcome && (!node.state.knows_cause || attempt_.cause_replaced))
    directive.cause = attempt_.cause;
  return directive;
}

std::optional<Route> Coordinator::route_to(int rank) const {
  const NodeRecord* node = nodes_.at_rank(rank);
  if (node == nullptr || !node->present || node->route.empty()) return std::nullopt;
  return node->route;
}

void Coordinator::lose(const Loss& loss) {
  if (record_.outcome) return;
  view_.note(Milestone::Kind::kNodeLost, loss.node->name);
  if (ranks_->ends_attempt(loss)) do_without(*loss.node, loss.cause);
  news_->give_up_on(*loss.node);
}

void Coordinator::do_without(NodeRecord& node, Cause cause) {
  if (!resizer_ || !resizer_->goes_on_without(node, cause)) conclude(std::move(cause));
}

void Coordinator::weigh_failure(NodeRecord& node, const Cause& failure) {
  if (attempt_.cause || remedy(node, failure)) return;
  if (record_.work_done && policy::follows_the_end(spec_, failure)) return;
  if (attempt_.phase == kRunning && failure.kind != Kind::kTrouble &&
      failure.kind != Kind::kNodeLost && failure.kind != Kind::kResize) {
    attempt_.judge.weigh(now_, failure);
  } else if (failure.kind != Kind::kDeserter && failure.kind != Kind::kHang) {
    conclude(failure);
  }
}

/// Says whether the failure is dealt with by restarting only its process, or by doing without it.
bool Coordinator::remedy(NodeRecord& node, const Cause& failure) {
  if (!attempt_.planned || !policy::is_one_exit(*record_.plan, failure)) return false;
  auto granted = std::ranges::find(node.respawns, failure.process, &Respawn::process);
  if (granted != node.respawns.end() && granted->life > failure.life) return true;
  const policy::Remedy remedy =
      policy::remedy_for(view_, failure, resizer_->views().holds_a_slot(failure.process));
  if (remedy == policy::Remedy::kNone) return false;
  const bool tolerated = remedy == policy::Remedy::kTolerate;
  if (!tolerated) ++record_.restarts_used;
  if (tolerated && spec_.roles[record_.plan->processes[failure.process].role].trains)
    ++record_.tolerated;
  ranks_->record_changed();
  if (granted == node.respawns.end()) granted = node.respawns.emplace(granted);
  *granted = {failure.process, failure.life + 1, tolerated};
  queue_.add(node);
  return true;
}

void Coordinator::conclude(Cause cause) {
  if (attempt_.phase >= kAnnouncing) return;
  if (cause.kind == Kind::kNodeLost && own_fault_ && now_ < own_fault_until_) cause = *own_fault_;
  const bool curable = policy::new_attempt_can_cure(spec_, cause) && !record_.work_done;
  if (attempt_.cause && (!attempt_.restarting || curable)) return;
  const bool restarts = curable && policy::may_restart(view_, cause);
  // Before the start, a lost node just leaves its seat for whoever comes next.
  if (attempt_.phase == kGathering && (restarts || (curable && attempt_.number > 0))) return;
  if (attempt_.job_never_began() && cause.kind == Kind::kTrouble)
    latecomers_until_ = now_ + kLatecomerWait;
  if (restarts) ranks_->restarting_after(cause);
  const Order order = policy::first_stop_order(spec_, record_.plan.get(), cause);
  attempt_.cause_replaced = attempt_.cause != nullptr;
  attempt_.restarting = restarts;
  attempt_.cause = std::make_shared<Cause>(std::move(cause));
  if (!restarts) record_.final_cause = attempt_.cause;
  if (resizer_) resizer_->views().end();
  enter(kStopping, std::max(order, attempt_.order));
  view_.tell_all();
}

void Coordinator::enter(JobPhase phase, Order order) {
  attempt_.phase = phase;
  if (std::exchange(attempt_.order, order) != order) view_.tell_all();
  wake_at_ = now_;
  ranks_->record_changed();
}

Time Coordinator::job_due() const {
  const bool runs_on = attempt_.phase <= kLingering || attempt_.restarting;
  return runs_on ? after(view_.born_at, spec_.timeouts.job) : kNever;
}

Time Coordinator::phase_due() const {
  switch (attempt_.phase) {
    case kGathering:
      return ranks_->gathering_ends_at(
          std::max(attempt_.not_before, attempt_.number > 0 ? nodes_.free_at() : Time()));
    case kRunning: return awaits_every_node() ? kNever : attempt_.judge.next_deadline();
    case kLingering: return attempt_.linger_until;
    case kAnnouncing: return now_ < latecomers_until_ ? latecomers_until_ : kNever;
    case kStopping:
    case kFinished: break;
  }
  return kNever;
}

bool Coordinator::awaits_every_node() const {
  return ranks_->verdict_needs_every_node() && attempt_.judging() &&
         !nodes_.all(attempt_.settling() ? &NodeState::examined : &NodeState::inspected);
}

MissingNodes Coordinator::missing() const {
  return attempt_.phase == kGathering ? ranks_->missing() : MissingNodes();
}

void Coordinator::advance() {
  if (now_ >= job_due() && attempt_.phase != kLingering) {
    conclude(attempt_.phase == kRunning && attempt_.settling()
                 ? attempt_.judge.verdict(nodes_)
                 : Cause{Kind::kTimeLimit, kExitTimedOut,
                         reason::TimedOut{spec_.timeouts.job, missing()}});
  }
  switch (attempt_.phase) {
    case kGathering: return gather();
    case kRunning: return run();
    case kLingering:
      if (nodes_.all(&NodeState::all_exited) || now_ >= std::min(phase_due(), job_due()))
        enter(kStopping, Order::kStopAll);
      return;
    case kStopping: return stop();
    case kAnnouncing: {
      const bool all_came =
          std::ssize(nodes_.records()) + admission_.refused() >= spec_.cluster.node_count;
      if ((all_came || now_ >= latecomers_until_) &&
          std::ranges::none_of(nodes_.records(), &NodeRecord::present))
        attempt_.phase = kFinished;
      return;
    }
    case kFinished: return;
  }
}

void Coordinator::gather() {
  if (auto cause = ranks_->deal_ranks()) return conclude(std::move(*cause));
  if (now_ < phase_due()) return;
  if (!nodes_.all_offered()) {
    const bool again = attempt_.number > 0;
    return conclude(
        {Kind::kTimeLimit, again ? kExitCannotGoOn : kExitTimedOut,
         reason::NotJoined{spec_.timeouts.join, missing(), spec_.cluster.control_port, again}});
  }
  Roster roster;
  for (const NodeRecord* node : nodes_.seats()) roster.push_back(node->offer);
  record_.plan = std::make_shared<Plan>(make_plan(spec_, std::move(roster)));
  const auto awaited = [&](const PlannedProcess& p) { return spec_.roles[p.role].awaited; };
  if (std::ranges::none_of(record_.plan->processes, awaited))
    return conclude({.reason = reason::NoTrainer{}});
  for (const std::string& name : {spec_.end_with, spec_.reads_stdin}) {
    if (!name.empty() && record_.plan->find(name) == nullptr)
      return conclude({.status = kExitUsage, .reason = reason::NoSuchProcess{name}});
  }
  start_attempt();
}

void Coordinator::start_attempt() {
  const auto is_busy = [this](const NodeRecord& node) {
    return (node.takes_part() && node.state.has_plan) ||
           (attempt_.number > 0 && now_ < node.busy_until);
  };
  invariant(std::ranges::none_of(nodes_.records(), is_busy),
            "an attempt starts only once the last one is gone from every node");
  for (NodeRecord& node : nodes_.records()) node.records.clear();
  std::vector<NodeId> planned;
  for (const NodeRecord* node : nodes_.seats()) planned.push_back(node->id);
  ranks_->begin_attempt(planned);
  record_.planned_nodes = std::move(planned);
  record_.last_began = now_ - view_.born_at;
  if (record_.attempts_begun++ == 0) record_.first_began = record_.last_began;
  attempt_.planned = true;
  record_.tolerated = 0;
  record_.view = nullptr;
  news_->begin();
  resizer_.emplace(view_, record_);
  enter(kRunning, Order::kRun);
}

void Coordinator::run() {
  if (auto cause = resizer_->advance(*ranks_)) return conclude(std::move(*cause));
  const bool done = nodes_.all(&NodeState::awaited_done) && ranks_->may_finish();
  const bool forgiven =
      done && attempt_.settling() && policy::follows_the_end(spec_, attempt_.judge.verdict(nodes_));
  if (!done || (attempt_.judging() && !forgiven)) {
    auto cause = awaits_every_node() ? std::nullopt : attempt_.judge.advance(now_, nodes_);
    if (!cause && !attempt_.judging()) {
      cause = ranks_->take_in_newcomers();
      if (cause && resizer_->takes_in(*cause)) return;
    }
    if (cause) return conclude(std::move(*cause));
    const Order order = attempt_.settling() ? Order::kExamine : Order::kInspect;
    if (attempt_.judging() && order != attempt_.order) enter(kRunning, order);
    return;
  }
  record_.work_done = true;
  // With nothing left to wait for, going straight on saves a round of messages.
  if (nodes_.all(&NodeState::all_exited)) return enter(kStopping, Order::kStopAll);
  attempt_.linger_until = after(now_, spec_.timeouts.server_wait);
  enter(kLingering, Order::kLinger);
}

void Coordinator::stop() {
  if (attempt_.order == Order::kStopTrainers && nodes_.all(&NodeState::trainers_gone))
    enter(kStopping, Order::kStopAll);
  if (!nodes_.all(&NodeState::gone)) return;
  if (attempt_.planned) {
    records_ = collect_records(view_);
    if (attempt_.cause)
      attempt_.cause =
          std::make_shared<Cause>(with_victims(*attempt_.cause, *record_.plan, records_));
    record_.history.push_back(record_.last_attempt(now_ - view_.born_at, attempt_.cause));
    view_.out.emplace_back(Milestone{.kind = Milestone::Kind::kAttemptEnded,
                                     .attempt = attempt_.number,
                                     .cause = attempt_.cause});
  }
  shorten_old_causes(record_.history);
  attempt_.restarting ? restart() : announce();
}

void Coordinator::restart() {
  const Duration pause =
      calls_for_resize(spec_, *attempt_.cause) ? 0s : spec_.restart_pause(++record_.restarts_used);
  attempt_ = {FailureJudge(spec_.timeouts.settle), attempt_.number + 1, now_ + pause};
  news_.emplace(view_);
  resizer_.reset();
  for (NodeRecord& node : nodes_.records()) node.begin_attempt(attempt_.number);
  ranks_->begin_gathering(after(attempt_.not_before, spec_.timeouts.join));
  enter(kGathering, Order::kWait);
  view_.tell_all();
}

void Coordinator::announce() {
  invariant(attempt_.cause || work_was_done(view_, records_),
            "a job succeeds only if its work was done");
  record_.outcome =
      std::make_shared<Outcome>(make_outcome(view_, common_.job_id, std::move(records_)));
  // The outcome has it, and need not be replicated with a second copy.
  record_.history.clear();
  for (const NodeRecord& node : nodes_.records()) {
    if (node.present) view_.note(Milestone::Kind::kNodeLeft, node.name);
  }
  enter(kAnnouncing, attempt_.order);
  view_.tell_all();
}

}  // namespace psrun

// The coordinator's dealings with its nodes: reports in, directives out.

#include "orchestrator/leader/coordinator.hpp"

namespace psrun {

void Coordinator::on(const event::Tick& /*tick*/) {
  wake_at_ = kNever;
  const bool beat = now_ >= beat_at_;
  if (beat || now_ >= nodes_.next_check()) {
    for (const Loss& loss : nodes_.check(now_)) lose(loss);
  }
  advance();
  if (quorum_ != nullptr) replicate(beat);
  if (phase_ == Phase::kRunning || phase_ == Phase::kLingering) share_news();
  if (attempt_.departures && !common_.outcome) share_departures();
  if (beat) {
    beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
    if (spec_.cluster.elastic()) note_those_set_aside();
    common_.missing = missing();
    common_.progress = {};
    for (const NodeRecord& node : nodes_.records()) common_.progress += node.progress;
    queue_directives();
  }
  for (NodeRecord* node : std::exchange(queued_, {})) {
    node->directive_queued = false;
    Directive directive = directive_for(*node);
    if (quorum_ != nullptr) sign(*node, directive);
    out_.emplace_back(action::SendToNode{node->route, std::move(directive)});
  }
  wake_at_ =
      std::max(now_, std::min({wake_at_, beat_at_, nodes_.next_check(), job_due(), phase_due()}));
}

void Coordinator::note(Milestone::Kind kind, const std::string& host) {
  out_.emplace_back(Milestone{kind, attempt_.number, host});
}

/// What every node needs to know of the others' processes.
void Coordinator::share_news() {
  const bool debugging = nodes_.any(&NodeState::debugging);
  bool news = std::exchange(attempt_.debugging, debugging) != debugging;
  for (const int role : nodes_.records().front().state.roles_up) {
    const auto listed = [role](const std::vector<int>& up) {
      return std::ranges::count(up, role) > 0;
    };
    const auto up_there = [&](const NodeRecord& node) {
      return node.spare || listed(node.state.roles_up);
    };
    if (listed(attempt_.roles_up) || !std::ranges::all_of(nodes_.records(), up_there)) continue;
    attempt_.roles_up.push_back(role);
    news = true;
  }
  if (news) queue_directives();
}

void Coordinator::share_departures() {
  if (!attempt_.failures_stand && failures_stand()) {
    attempt_.failures_stand = true;
    queue_directives();
  }
  DepartureRelay& relay = *attempt_.departures;
  if (relay.publish(now_, nodes_)) {
    for (NodeRecord& node : nodes_.records()) {
      if (node.takes_part() && relay.news_for(node)) queue_directive(node);
    }
  }
  wake_at_ = std::min(wake_at_, relay.next_deadline());
}

void Coordinator::resume(Time now) {
  nodes_.resume(now);
  const NodeRecord* own = nodes_.find(common_.leader);
  if (own == nullptr || now - now_ < spec_.timeouts.node) return;
  own_fault_ = {.kind = Cause::Kind::kNodeLost,
                .reason = reason::LeaderHeldUp{now - now_},
                .host = own->name};
  own_fault_until_ = after(now, after(silence_limit(spec_.timeouts), kReconnectWait));
}

/// A follower is known by its id, which only it and the leader ever see. The leader's own is
/// public, as the name of the run, and so counts only from within this process.
bool Coordinator::passes_gate(const event::Reported& event) {
  if (event.peer.empty()) return true;
  if (gate_.admits(event.peer)) return event.report.node != common_.leader;
  out_.emplace_back(
      action::SendToNode{event.route, Directive{.refusal = reason::Unlisted{event.peer}}});
  if (turned_away_.size() < Membership::kMaxNames && turned_away_.insert(event.peer).second)
    out_.emplace_back(job_event::TurnedAway{event.peer});
  return false;
}

void Coordinator::on(const event::Reported& event) {
  if (!passes_gate(event)) return;
  const Report& report = event.report;
  NodeRecord* node = report.protocol == kProtocolVersion ? nodes_.find(report.node) : nullptr;
  if (node == nullptr) node = greet(event);
  if (node == nullptr || report.sequence <= node->sequence) return;
  node->sequence = report.sequence;
  node->heard_at = now_;
  const bool moved = node->route != event.route;
  // Of one that had left before this leader's time, only the name is known.
  if (report.hello) {
    node->address = report.hello->address;
    node->endpoint = report.hello->endpoint;
  }
  if (moved) nodes_.reroute(*node, event.route);
  if (moved || !node->present) queue_directive(*node);
  if (!has_answered(*node, report)) return;
  const bool open = spec_.cluster.elastic() ? !common_.outcome : phase_ == Phase::kGathering;
  if (open && !report.state.finished && node->dropped_at == kNever &&
      !std::exchange(node->present, true))
    note(Milestone::Kind::kNodeJoined, node->name);
  if (node->present) absorb(*node, report);
}

NodeRecord* Coordinator::greet(const event::Reported& event) {
  const Report& report = event.report;
  if (report.state.finished) return nullptr;
  // A job that failed before it began still takes nodes in, to tell them why.
  const auto admission = nodes_.admit(report, phase_ == Phase::kGathering || never_began());
  if (NodeRecord* const* node = std::get_if<NodeRecord*>(&admission)) {
    if (*node == nullptr) return nullptr;
    common_.missing = {};
    (*node)->milestones_heard = 0;
    note(Milestone::Kind::kNodeJoined, (*node)->name);
    if (const auto difference = nodes_.other_program(*report.hello))
      out_.emplace_back(job_event::ProgramDiffers{*difference});
    return *node;
  }
  // Whoever comes now may be anybody. It learns none of the job's settings, and cannot fail it.
  const bool closed = gate_.keys_are_public && nodes_.all_seats_taken();
  Reason refusal = std::get<Reason>(admission);
  if (closed && (std::holds_alternative<reason::Disagreement>(refusal) ||
                 std::holds_alternative<reason::OtherProgram>(refusal)))
    refusal = reason::TooMany{report.hello->name, nodes_.size()};
  out_.emplace_back(action::SendToNode{event.route, Directive{.refusal = refusal}});
  if (!closed && never_began() && (report.hello || report.protocol != kProtocolVersion)) {
    ++refused_;
    conclude({.reason = refusal});
  }
  return nullptr;
}

void Coordinator::absorb(NodeRecord& node, const Report& report) {
  for (std::int64_t number = report.first_milestone;
       const Milestone& milestone : report.milestones) {
    if (number++ < node.milestones_heard) continue;
    node.milestones_heard = number;
    out_.emplace_back(milestone);
  }
  // What keeps the first leader from starting is likely to be wrong with the command.
  const bool stillborn = node.id == common_.run && never_began() && report.ending &&
                         report.ending->kind == Cause::Kind::kTrouble;
  if (report.ending && ends_only_its_node(spec_, *report.ending) && !stillborn) {
    let_go(node, *report.ending, report.state);
  } else if (std::optional<Cause> ending = report.ending) {
    // In a fixed job, the job can go on after any node is lost but the leader.
    if (ending->kind == Cause::Kind::kNodeLost && node.id == common_.leader)
      ending->kind = Cause::Kind::kTrouble;
    if (ending->kind == Cause::Kind::kStopRequest) latecomers_until_ = {};
    conclude(std::move(*ending));
  }
  if (report.state.wants_kill && phase_ == Phase::kStopping && attempt_.order != Order::kKill)
    enter(phase_, Order::kKill);
  if (spec_.cluster.elastic()) hear_of_lease(node, report.state);
  if (report.state.attempt == attempt_.number && !common_.outcome && !node.spare)
    absorb_attempt(node, report);
  if (report.state.finished && !common_.outcome) note(Milestone::Kind::kNodeLeft, node.name);
  if (report.state.finished) node.present = false;
}

void Coordinator::absorb_attempt(NodeRecord& node, const Report& report) {
  const NodeState before = std::exchange(node.state, report.state);
  if (report.offer && node.rank && node.state.seating == common_.seating &&
      offer_fits(spec_, {*node.rank, nodes_.size()}, *report.offer))
    node.offer = *report.offer;
  if (node.offer.ports.empty()) node.state.offered = false;
  const bool at_fence = plan_ && report.fence && node.state.fence_entered > before.fence_entered;
  if (at_fence && attempt_.fences.enter(*report.fence, *plan_)) queue_directives();
  if (node.state.inspected && !before.inspected && phase_ == Phase::kRunning)
    attempt_.judge.add(report.findings);
  if (node.state.gone && node.state.has_plan) node.records = report.records;
  if (attempt_.departures) attempt_.departures->hear(node, report);
  node.progress = report.progress;
  node.closing = report.closing;
  node.left_early = report.left_early;
  if (report.quiet) last_sign_ = std::max(last_sign_, now_ - *report.quiet);
  // It is back by itself, and offers ports only once its old processes are gone.
  if (node.id == node.lost_id) node.busy_until = {};
  for (const Cause& failure : report.failures) weigh_failure(node, failure);
}

void Coordinator::queue_directive(NodeRecord& node) {
  if (!node.route.empty() && !std::exchange(node.directive_queued, true)) queued_.push_back(&node);
}

void Coordinator::queue_directives() {
  for (NodeRecord& node : nodes_.records()) {
    if (node.present) queue_directive(node);
  }
}

Directive Coordinator::directive_for(const NodeRecord& node) {
  ++common_.sequence;
  Directive directive = common_;
  directive.heard = node.sequence;
  directive.attempt = attempt_.number;
  directive.milestones_heard = node.milestones_heard;
  if (common_.outcome && (node.spare || !node.state.has_plan)) directive.plan = plan_;
  if (node.spare) {
    directive.standby = standby_of(node);
    return directive;
  }
  if (node.rank) directive.position = {*node.rank, nodes_.size()};
  directive.order = attempt_.order;
  directive.restarting = attempt_.restarting;
  if (!spec_.cluster.alone()) directive.quiet = now_ - last_sign_;
  directive.respawns = node.respawns;
  if (attempt_.departures) directive.departures = attempt_.departures->news_for(node);
  directive.departures_heard = node.state.departures;
  directive.failures_stand = attempt_.failures_stand;
  directive.hang_limit = attempt_.judge.hang_limit();
  directive.debugging = attempt_.debugging;
  directive.roles_up = attempt_.roles_up;
  directive.fence = attempt_.fences.news_for(node.state);
  if (attempt_.planned && !node.state.has_plan) directive.plan = plan_;
  if (!common_.outcome && (!node.state.knows_cause || attempt_.cause_replaced))
    directive.cause = attempt_.cause;
  return directive;
}

std::optional<Route> Coordinator::route_to(int rank) const {
  const NodeRecord* node = nodes_.at_rank(rank);
  if (node == nullptr || !node->present || node->route.empty()) return std::nullopt;
  return node->route;
}

}  // namespace psrun

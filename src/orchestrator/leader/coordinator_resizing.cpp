// What the coordinator does about nodes that come and go.

#include "orchestrator/leader/coordinator.hpp"

namespace psrun {

using Kind = Cause::Kind;

void Coordinator::lose(const Loss& loss) {
  if (common_.outcome) return;
  NodeRecord& node = *loss.node;
  note(Milestone::Kind::kNodeLost, node.name);
  if (attempt_.departures) attempt_.departures->give_up_on(node);
  if (spec_.cluster.elastic()) {
    if (!node.leaving && !node.cut_off) nodes_.strike(now_, node);
    if (attempt_.work_done && (node.state.all_exited || spec_.builtin_servers)) return;
    if (loss.had_work && do_without(node, node.state)) return;
  }
  if (loss.had_work) conclude(loss.cause);
}

/// Says whether the attempt goes on without a node that has finished its own work. The leader and
/// the host of the ranks' meeting place are needed to the end.
bool Coordinator::do_without(const NodeRecord& node, const NodeState& state) {
  const bool is_needed = node.id == common_.leader || node.offer.meeting_port != 0;
  if (is_needed || state.attempt != attempt_.number || !state.all_succeeded) return false;
  return attempt_.is_ending = true;
}

/// A member keeps its seat until it is gone, so that its servers stay while all trainers save.
void Coordinator::let_go(NodeRecord& node, Cause ending, const NodeState& state) {
  if (std::exchange(node.leaving, true)) return;
  if (node.id == common_.leader) own_ending_ = ending;
  if (ending.kind != Kind::kResize) {
    if (node.spare || phase_ == Phase::kGathering)
      out_.emplace_back(job_event::NodeCannotRun{ending});
    ending.kind = Kind::kNodeLost;
    if (!node.cut_off) nodes_.strike(now_, node);
  }
  const bool harmless = attempt_.work_done && ending.kind == Kind::kResize;
  if (!node.spare && !harmless && !do_without(node, state)) conclude(std::move(ending));
}

/// Its reports arrive, but it hears no orders, so it cannot take part.
void Coordinator::hear_of_lease(NodeRecord& node, const NodeState& state) {
  const bool moved_on = phase_ == Phase::kGathering && state.attempt == attempt_.number;
  if (moved_on || state.finished) node.busy_until = {};
  const bool cut_off = state.cut_off || !(state.finished || quorum_->has_vote_of(node.id, now_));
  if (cut_off && !node.spare && !common_.outcome) {
    const Loss loss{
        &node,
        {.kind = Kind::kNodeLost,
         .reason = reason::LeaderLost{nodes_.find(common_.leader)->endpoint, spec_.timeouts.node},
         .host = node.name},
        !node.state.gone};
    nodes_.eject(node, state.cut_off ? now_ : after(now_, lease_length(spec_.timeouts)));
    lose(loss);
  }
  node.cut_off = cut_off;
}

/// The fault may be the program's, so it never costs the job a node that it cannot do without.
void Coordinator::hold_against_its_node(const Cause& failure) {
  if (!attempt_.planned || !plan_->has(failure.process)) return;
  NodeRecord* node = nodes_.at_rank(plan_->processes[failure.process].node);
  const auto usable = [this](const NodeRecord& each) { return each.usable(now_); };
  if (node != nullptr && std::ranges::count_if(nodes_.records(), usable) > spec_.cluster.min_nodes)
    nodes_.strike(now_, *node);
}

void Coordinator::note_those_set_aside() {
  for (NodeRecord& node : nodes_.records()) {
    const bool aside = node.present && !node.leaving && now_ < node.aside_until;
    if (std::exchange(node.said_aside, aside) || !aside || common_.outcome) continue;
    note(Milestone::Kind::kNodeSetAside, node.name);
    out_.emplace_back(job_event::SetAside{node.name});
  }
}

/// Ports depend on ranks, so ranks are dealt first, and again if a node goes before the start.
void Coordinator::choose_nodes() {
  const auto stays = [this](const NodeRecord& node) { return node.spare || node.usable(now_); };
  if (nodes_.complete() && std::ranges::all_of(nodes_.records(), stays)) return;
  nodes_.unseat_all();
  const std::vector<NodeRecord*> line = nodes_.line_up(now_);
  if (std::ssize(line) < spec_.cluster.min_nodes) {
    if (phase_deadline_ == kNever) phase_deadline_ = after(now_, spec_.timeouts.join);
    last_call_ends_ = kNever;
    return;
  }
  // Nodes that are enough need not wait for more beyond --join_timeout.
  if (!last_call_is_over(line.size()) && now_ < phase_deadline_) {
    wake_at_ = std::min(wake_at_, last_call_ends_);
    return;
  }
  nodes_.reseat(line);
  ++common_.seating;
  last_call_ends_ = now_;
  phase_deadline_ = kNever;
  queue_directives();
}

/// Begins it, if it has not begun.
bool Coordinator::last_call_is_over(std::size_t nodes) {
  if (std::cmp_equal(nodes, spec_.cluster.node_count)) return true;
  if (last_call_ends_ == kNever) {
    last_call_ends_ = now_ + std::min<Duration>(spec_.timeouts.last_call, 24h);
    if (now_ < last_call_ends_) out_.emplace_back(job_event::LastCall{static_cast<int>(nodes)});
  }
  return now_ >= last_call_ends_;
}

void Coordinator::grow() {
  std::vector<NodeRecord*> line = nodes_.line_up(now_);
  const std::size_t nodes = line.size();
  std::erase_if(line, [](const NodeRecord* node) { return !node->spare; });
  if (attempt_.is_ending) line.clear();
  if (line.empty()) last_call_ends_ = kNever;
  if (line.empty() || !last_call_is_over(nodes)) return;
  reason::NodesArrived arrived{.count = static_cast<int>(line.size())};
  line.resize(std::min(line.size(), Membership::kMaxNames));
  for (const NodeRecord* node : line) arrived.names.push_back(node->name);
  conclude({.kind = Kind::kResize, .reason = std::move(arrived)});
}

void Coordinator::note_resize() {
  if (!spec_.cluster.elastic()) return;
  std::vector<NodeId> ids;
  for (int rank = 0; rank < nodes_.size(); ++rank) ids.push_back(nodes_.at_rank(rank)->id);
  const auto previous = static_cast<int>(planned_nodes_.size());
  if (std::exchange(planned_nodes_, ids) == ids || previous == 0) return;
  out_.emplace_back(Milestone{.kind = Milestone::Kind::kResized,
                              .attempt = attempt_.number,
                              .nodes = nodes_.size(),
                              .previous_nodes = previous});
  out_.emplace_back(job_event::Resized{nodes_.size(), previous});
}

/// A failure may be the echo of a node's loss, so no verdict falls until all have answered.
bool Coordinator::awaits_roll_call() const {
  if (!spec_.cluster.elastic() || !judging()) return false;
  const bool settling = attempt_.judge.phase() == FailureJudge::Phase::kSettling;
  return !nodes_.all(settling ? &NodeState::examined : &NodeState::inspected);
}

Standby Coordinator::standby_of(const NodeRecord& node) const {
  if (now_ < node.aside_until) return Standby::kSetAside;
  const bool full = attempt_.planned && nodes_.size() == spec_.cluster.node_count;
  return full && phase_ == Phase::kRunning && !node.cut_off ? Standby::kSpare : Standby::kNo;
}

}  // namespace psrun

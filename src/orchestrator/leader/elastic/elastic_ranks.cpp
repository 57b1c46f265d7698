#include "orchestrator/leader/elastic/elastic_ranks.hpp"

namespace psrun {

using Kind = Cause::Kind;

JobRecord ElasticRanks::take_over(const NodeIdentity& self, const LastTerm& last_term) {
  JobRecord record = replicator_.take_over(self, last_term);
  if (record.attempts_begun > 0 && !job_.nodes.has_inherited_attempt()) last_call_ends_ = job_.now;
  return record;
}

/// Until a node has heard from this leader, what it says of its lease is about the last one.
bool ElasticRanks::has_answered(NodeRecord& node, const Report& report) {
  const auto& lease_ack = report.lease_ack;
  const bool echoes = lease_ack && lease_ack->leader == job_.self && lease_ack->echo >= elected_at_;
  if ((echoes && !report.state.cut_off) || report.state.finished) node.awaited_until = kNever;
  return node.awaited_until == kNever;
}

void ElasticRanks::begin_gathering(Time join_by) {
  seating_.unseat_all();
  join_by_ = join_by;
  last_call_ends_ = job_.now;
  shrunk_to_end_ = false;
}

/// Ports depend on ranks, so ranks are dealt first, and again if a node goes before the start.
std::optional<Cause> ElasticRanks::deal_ranks() {
  if (own_ending_) return end_without_successor();
  const Time now = job_.now;
  const auto stays = [now](const NodeRecord& node) { return node.spare || node.usable(now); };
  if (job_.nodes.complete() && std::ranges::all_of(job_.nodes.records(), stays))
    return std::nullopt;
  seating_.unseat_all();
  const std::vector<NodeRecord*> line = seating_.line_up(now);
  if (std::ssize(line) < job_.spec.cluster.min_nodes) {
    if (join_by_ == kNever) join_by_ = after(now, job_.spec.timeouts.join);
    last_call_ends_ = kNever;
  } else if (last_call_is_over(line.size()) || now >= join_by_) {
    seating_.reseat(line);
    ++seatings_;
    last_call_ends_ = now;
    join_by_ = kNever;
    job_.tell_all();
  }
  return std::nullopt;
}

std::optional<Cause> ElasticRanks::end_without_successor() const {
  if (!seating_.line_up(job_.now).empty()) return std::nullopt;
  Cause cause = *own_ending_;
  const auto* notice = std::get_if<reason::NodeLeaving>(&cause.reason);
  cause.kind = notice != nullptr ? Kind::kStopRequest : Kind::kTrouble;
  if (notice != nullptr) cause.reason = reason::Stopped{std::string(notice->source), cause.host};
  return cause;
}

/// Begins it, if it has not begun.
bool ElasticRanks::last_call_is_over(std::size_t nodes) {
  if (std::cmp_equal(nodes, job_.spec.cluster.node_count)) return true;
  if (last_call_ends_ == kNever) {
    last_call_ends_ = job_.now + std::min<Duration>(job_.spec.timeouts.last_call, 24h);
    if (job_.now < last_call_ends_)
      job_.out.emplace_back(job_event::LastCall{static_cast<int>(nodes)});
  }
  return job_.now >= last_call_ends_;
}

Time ElasticRanks::gathering_ends_at(Time could_start_at) const {
  if (own_ending_) return kNever;
  return job_.nodes.all_offered() ? could_start_at : join_by_;
}

void ElasticRanks::begin_attempt(const std::vector<NodeId>& nodes) {
  last_call_ends_ = kNever;
  std::vector<NodeId> before = job_.record.planned_nodes;
  std::erase(before, 0);
  if (before.empty() || before == nodes) return;
  const job_event::Resized sizes{static_cast<int>(nodes.size()), static_cast<int>(before.size())};
  job_.out.emplace_back(Milestone{.kind = Milestone::Kind::kResized,
                                  .attempt = job_.attempt.number,
                                  .nodes = sizes.nodes,
                                  .previous_nodes = sizes.previous_nodes});
  job_.out.emplace_back(sizes);
}

std::vector<Loss> ElasticRanks::find_losses() {
  std::vector<Loss> losses = job_.nodes.check(job_.now);
  for (const Loss& loss : losses) {
    NodeRecord& node = *loss.node;
    // This leader has given no lease to one that never answered it.
    if (node.awaited_until != kNever) node.spare = true;
    eject(node,
          loss.fell_silent ? after(node.heard_at, lease_length(job_.spec.timeouts)) : job_.now);
  }
  return losses;
}

/// A node that hears no orders cannot take part.
std::optional<Loss> ElasticRanks::check_lease(NodeRecord& node, const NodeState& state) {
  const Timeouts& limits = job_.spec.timeouts;
  const bool moved_on =
      job_.attempt.phase == JobPhase::kGathering && state.attempt == job_.attempt.number;
  if (moved_on || state.finished) node.busy_until = {};
  const bool cut_off = state.cut_off || !(state.finished || quorum_.has_vote_of(node.id, job_.now));
  std::optional<Loss> loss;
  if (cut_off && !node.spare && !job_.record.outcome) {
    const reason::LeaderLost why{job_.nodes.find(job_.self)->endpoint, limits.node};
    loss = {&node, {.kind = Kind::kNodeLost, .reason = why, .host = node.name}, !node.state.gone};
    eject(node, state.cut_off ? job_.now : after(job_.now, lease_length(limits)));
  }
  node.cut_off = cut_off;
  return loss;
}

/// Goes on without a node, whose processes are dead by `lease_ends_at` and a margin.
void ElasticRanks::eject(NodeRecord& node, Time lease_ends_at) {
  if (!std::exchange(node.spare, true) && !node.state.gone)
    node.busy_until = after(lease_ends_at, kLeaseMargin);
  node.progress = {};
  node.closing = node.left_early = {};
  if (!node.leaving && !node.cut_off && !job_.record.outcome) seating_.strike(job_.now, node);
}

bool ElasticRanks::ends_attempt(const Loss& loss) {
  const NodeRecord& node = *loss.node;
  if (job_.record.work_done && (node.state.all_exited || job_.spec.builtin_servers)) return false;
  return loss.had_work && !do_without(node, node.state);
}

/// Says whether the attempt goes on without a node that has finished its own work. The leader and
/// the host of the ranks' meeting place are needed to the end.
bool ElasticRanks::do_without(const NodeRecord& node, const NodeState& state) {
  const bool is_needed = node.id == job_.self || node.offer.meeting_port != 0;
  if (is_needed || state.attempt != job_.attempt.number || !state.all_succeeded) return false;
  return shrunk_to_end_ = true;
}

/// A node that leaves keeps its seat until it is gone, so that its servers stay while all trainers
/// save.
std::optional<Cause> ElasticRanks::node_wants_end(NodeRecord& node, const Report& report) {
  Cause ending = *report.ending;
  // What keeps the first leader from starting is likely to be wrong with the command.
  const bool cannot_begin = node.id == quorum_.replicated()->run &&
                            job_.attempt.job_never_began() && ending.kind == Kind::kTrouble;
  if (cannot_begin || !ends_only_its_node(job_.spec, ending)) return ending;
  if (std::exchange(node.leaving, true)) return std::nullopt;
  if (node.id == job_.self) own_ending_ = ending;
  if (ending.kind != Kind::kResize) {
    if (node.spare || job_.attempt.phase == JobPhase::kGathering)
      job_.out.emplace_back(job_event::NodeCannotRun{ending});
    ending.kind = Kind::kNodeLost;
    if (!node.cut_off) seating_.strike(job_.now, node);
  }
  const bool harmless = job_.record.work_done && ending.kind == Kind::kResize;
  if (node.spare || harmless || do_without(node, report.state)) return std::nullopt;
  return ending;
}

std::optional<Cause> ElasticRanks::node_said_goodbye(const ElectionMessage& message) {
  NodeRecord* node = job_.nodes.find(message.node);
  if (node == nullptr || !node->present) return std::nullopt;
  // Its processes are gone, so there is no lease to wait for.
  node->state.gone = true;
  node->busy_until = {};
  job_.nodes.drop(*node, job_.now - kReconnectWait);
  return node->takes_part() && !do_without(*node, node->state) ? message.goodbye : std::nullopt;
}

std::optional<Cause> ElasticRanks::take_in_newcomers() {
  std::vector<NodeRecord*> line = seating_.line_up(job_.now);
  const std::size_t nodes = line.size();
  std::erase_if(line, [](const NodeRecord* node) { return !node->spare; });
  if (shrunk_to_end_) line.clear();
  if (line.empty()) last_call_ends_ = kNever;
  const bool lets_in = !line.empty() && last_call_is_over(nodes);
  invite(lets_in ? line : std::vector<NodeRecord*>());
  if (!lets_in) return std::nullopt;
  reason::NodesArrived arrived{.count = static_cast<int>(line.size())};
  line.resize(std::min(line.size(), Membership::kMaxNames));
  for (const NodeRecord* node : line) arrived.names.push_back(node->name);
  return Cause{.kind = Kind::kResize, .reason = std::move(arrived)};
}

void ElasticRanks::invite(const std::vector<NodeRecord*>& nodes) {
  for (NodeRecord* node : nodes) {
    if (!node->invited) job_.queue.add(*node);
  }
  for (NodeRecord* node : std::exchange(invited_, nodes)) node->invited = false;
  for (NodeRecord* node : nodes) node->invited = true;
}

/// The fault may be the program's, so it never costs the job a node that it cannot do without.
void ElasticRanks::restarting_after(const Cause& cause) {
  const Plan* plan = job_.record.plan.get();
  if (!job_.attempt.planned || !plan->has(cause.process) || cause.kind == Kind::kResize) return;
  NodeRecord* node = job_.nodes.at_rank(plan->processes[cause.process].node);
  const auto usable = [this](const NodeRecord& each) { return each.usable(job_.now); };
  if (node != nullptr &&
      std::ranges::count_if(job_.nodes.records(), usable) > job_.spec.cluster.min_nodes)
    seating_.strike(job_.now, *node);
}

Time ElasticRanks::tick(bool is_heartbeat) {
  if (replicator_.advance(is_heartbeat)) return job_.now;
  const Attempt& attempt = job_.attempt;
  const bool in_last_call = attempt.phase == JobPhase::kGathering
                                ? !own_ending_
                                : attempt.phase == JobPhase::kRunning && !attempt.judging();
  return in_last_call && job_.now < last_call_ends_ ? last_call_ends_ : kNever;
}

void ElasticRanks::heartbeat() {
  for (NodeRecord& node : job_.nodes.records()) {
    const bool aside = node.present && !node.leaving && job_.now < node.aside_until;
    if (std::exchange(node.said_aside, aside) || !aside || job_.record.outcome) continue;
    job_.note(Milestone::Kind::kNodeSetAside, node.name);
    job_.out.emplace_back(job_event::SetAside{node.name});
  }
}

void ElasticRanks::complete(const NodeRecord& node, Directive& directive) const {
  if (node.spare) directive.standby = standby_of(node);
  replicator_.complete(node, directive);
}

Standby ElasticRanks::standby_of(const NodeRecord& node) const {
  if (job_.now < node.aside_until) return Standby::kSetAside;
  const bool full = job_.attempt.planned && !node.invited &&
                    job_.record.node_count() >= job_.spec.cluster.node_count;
  return full && job_.attempt.phase == JobPhase::kRunning && !node.cut_off ? Standby::kSpare
                                                                           : Standby::kNo;
}

bool ElasticRanks::ready_to_hand_over() const {
  if (!own_ending_ || !quorum_.settled() || quorum_.replicated()->voters.size() < 2) return false;
  const bool has_left_attempt = job_.attempt.phase == JobPhase::kRunning &&
                                !job_.attempt.judging() && !job_.nodes.find(job_.self)->rank;
  return has_left_attempt || job_.attempt.phase == JobPhase::kGathering;
}

}  // namespace psrun

#include "orchestrator/leader/survival/resizer.hpp"

namespace psrun {
namespace {

using Rows = ViewKeeper::Rows;

bool has_same_shape(const Offer& left, const Offer& right) {
  return std::ranges::equal(left.ports, right.ports,
                            [](const auto& a, const auto& b) { return a.size() == b.size(); });
}

}  // namespace

bool Resizer::is_possible() const {
  return views_.view().outlives_its_nodes() && job_.attempt.phase == JobPhase::kRunning &&
         !job_.attempt.judging();
}

bool Resizer::goes_on_without(NodeRecord& node, const Cause& cause) {
  if (!node.rank || *node.rank >= std::ssize(record_.planned_nodes)) return false;
  const int rank = *node.rank;
  const bool is_news = views_.has_node(rank);
  const bool is_gone = !node.takes_part() || node.state.gone;
  // In any case, so that backups take over and the trainers can still save.
  if (is_gone) views_.bury(rank);
  if (!is_possible() || !views_.has_trainer_beside(rank) || views_.rows() == Rows::kLost)
    return false;
  views_.retire(rank);
  if (is_news) announce(cause, views_.view().nodes - 1);
  if (is_gone) {
    vacate(node);
  } else {
    leavers_.emplace_back(&node, after(job_.now, job_.spec.timeouts.grace_after_request));
  }
  return true;
}

void Resizer::announce(const Cause& cause, int nodes) {
  job_.out.emplace_back(Milestone{.kind = Milestone::Kind::kResized,
                                  .attempt = job_.attempt.number,
                                  .cause = std::make_shared<Cause>(cause),
                                  .nodes = nodes,
                                  .previous_nodes = views_.view().nodes});
  views_.count_resize(cause, nodes);
}

void Resizer::vacate(NodeRecord& node) {
  const int rank = *std::exchange(node.rank, std::nullopt);
  views_.bury(rank);
  job_.nodes.seats()[rank] = nullptr;
  node.spare = true;
  node.progress = {};
  std::erase_if(leavers_, [&](const auto& leaver) { return leaver.first == &node; });
  Offer seat = record_.plan->roster[rank];
  seat.is_vacant = true;
  replan(rank, std::move(seat), 0);
  views_.publish();
}

void Resizer::replan(int rank, Offer offer, NodeId node) {
  const Plan& plan = *record_.plan;
  // More than any process in that seat can have had.
  offer.lives_before = plan.version + 1 + record_.restarts_used;
  Roster roster = plan.roster;
  roster.resize(std::max<std::size_t>(roster.size(), rank + 1));
  roster[rank] = std::move(offer);
  record_.planned_nodes.resize(roster.size());
  record_.planned_nodes[rank] = node;
  record_.plan = std::make_shared<Plan>(
      make_plan(job_.spec, std::move(roster), plan.founders, plan.version + 1));
}

/// A node that was given up on may still have processes of this attempt, and offers no ports until
/// they are gone.
void Resizer::hear_spare(NodeRecord& node, const Report& report) const {
  const bool was_idle = std::exchange(node.is_idle, !report.state.has_plan);
  if (node.invited && node.is_idle && !was_idle) job_.queue.add(node);
  const bool fits = report.offer && offer_fits(job_.spec, {}, *report.offer);
  node.offer = node.invited && fits ? *report.offer : Offer();
}

bool Resizer::takes_in(const Cause& arrival) {
  if (!is_possible()) return false;
  if (views_.has_finished_trainer()) return true;  // The work is nearly done.
  reason::NodesArrived seated;
  bool all_fit = true;
  for (NodeRecord& node : job_.nodes.records()) {
    if (!node.invited || !node.is_idle || node.offer.ports.empty()) continue;
    all_fit = seat(node);
    if (!all_fit) break;
    ++seated.count;
    if (seated.names.size() < Membership::kMaxNames) seated.names.push_back(node.name);
  }
  if (seated.count == 0) return all_fit;
  announce({.kind = arrival.kind, .reason = seated}, views_.view().nodes + seated.count);
  views_.publish();
  return all_fit;
}

/// False if the plan has no room, as after many newcomers that differ in size.
bool Resizer::seat(NodeRecord& node) {
  const Roster& roster = record_.plan->roster;
  const auto fits = [&](const Offer& seat) {
    return seat.is_vacant && has_same_shape(seat, node.offer);
  };
  const auto rank = static_cast<int>(std::ranges::find_if(roster, fits) - roster.begin());
  if (rank == job_.spec.cluster.most_seats()) return false;
  replan(rank, node.offer, node.id);
  views_.admit(rank);
  job_.nodes.seats().resize(record_.planned_nodes.size());
  job_.nodes.seats()[rank] = &node;
  node.rank = rank;
  node.spare = false;
  node.busy_until = {};
  node.begin_attempt(job_.attempt.number);
  return true;
}

std::optional<Cause> Resizer::advance(const RankPolicy& ranks) {
  if (!is_possible()) return std::nullopt;
  if (auto cause = release_leavers()) return cause;
  if (views_.view().nodes >= job_.spec.cluster.min_nodes || views_.has_finished_trainer()) {
    short_until_ = kNever;
  } else if (short_until_ == kNever) {
    short_until_ = after(job_.now, job_.spec.timeouts.join);
    if (ranks.missing().count > 0) job_.out.emplace_back(job_event::Waiting{ranks.missing()});
  }
  if (job_.now < short_until_) return std::nullopt;
  return Cause{Cause::Kind::kTimeLimit, kExitCannotGoOn,
               reason::NotJoined{job_.spec.timeouts.join, ranks.missing(),
                                 job_.spec.cluster.control_port, true}};
}

/// None goes before all have handed over, since one that leads takes the others' leases with it.
std::optional<Cause> Resizer::release_leavers() {
  if (leavers_.empty()) return std::nullopt;
  const Rows rows = views_.rows();
  for (auto& [node, deadline] : leavers_) {
    const bool is_late = job_.now >= deadline;
    if (rows == Rows::kLost || (is_late && rows == Rows::kOnlyOnLeavers))
      return *views_.view().last_resize;
    // A node has only views that every later leader will know.
    const bool knows = views_.is_published() && node->state.view_version == views_.view().version;
    if (node->released ||
        !(is_late || (rows == Rows::kMoved && knows && node->state.trainers_gone)))
      continue;
    node->released = true;
    deadline = kNever;
    job_.queue.add(*node);
  }
  for (const auto& [node, deadline] : std::vector(leavers_)) {
    if (node->state.gone || !node->present) vacate(*node);
  }
  if (views_.rows() == Rows::kLost) return *views_.view().last_resize;
  return std::nullopt;
}

Time Resizer::next_deadline() const {
  Time first = views_.next_deadline();
  if (!is_possible()) return first;
  for (const auto& [node, deadline] : leavers_) first = std::min(first, deadline);
  return std::min(first, short_until_);
}

void Resizer::add_to(Directive& directive, const NodeRecord& node) const {
  if (node.spare) {
    const int seats = job_.nodes.size();
    if (node.invited && node.is_idle && is_possible()) directive.position = {seats, seats + 1};
    return;
  }
  if (node.released) directive.order = std::max(directive.order, Order::kStopAll);
  if (record_.view && node.state.view_version != record_.view->version && !node.state.gone)
    directive.view = record_.view;
}

}  // namespace psrun

#include "orchestrator/node/local_attempt.hpp"

namespace psrun {

void LocalAttempt::claim_ports(const Directive& told) {
  if (!told.position || std::exchange(seating_, told.seating) == told.seating) return;
  offer_.reset();
  out_.emplace_back(action::ClaimPorts{*told.position});
}

void LocalAttempt::forget_leader() {
  if (departures_) departures_->start_over();
  seating_.reset();
  if (!processes_) offer_.reset();
}

ProcessSet& LocalAttempt::take_plan(const Directive& told, bool runs) {
  const int rank = told.position->rank;
  const std::string name = cat("psrun-", told.leader, "-", number_);
  processes_ = std::make_unique<ProcessSet>(spec_, *told.plan, rank, number_, out_, name);
  departures_.emplace(spec_, *told.plan, rank, number_);
  first_plan_ = plan_ = told.plan;
  rank_ = rank;
  prepared_ = runs;
  if (runs)
    out_.emplace_back(action::Prepare{told.plan, rank, number_, name, told.run, told.server_key});
  return *processes_;
}

void LocalAttempt::drop_plan() {
  processes_.reset();
  departures_.reset();
}

void LocalAttempt::hear(Time now, const Directive& told, Order order) {
  // It is up to a heartbeat old on each of its two legs.
  if (told.quiet)
    processes_->hangs().hear_of_sign(now - *told.quiet + 2 * heartbeat_interval(spec_.timeouts));
  processes_->hear(now, told);
  if (told.view && told.position && !told.outcome) take_view(now, told);
  departures_->hear(told);
  if (told.fence) processes_->pass_fence(*told.fence);
  for (const Respawn& respawn : told.respawns) {
    if (order == Order::kRun || respawn.tolerated) processes_->respawn(now, respawn);
  }
}

/// A new plan comes only with a new view.
void LocalAttempt::take_view(Time now, const Directive& told) {
  const View& view = *told.view;
  if (view_ && view.version <= view_->version) return;
  const auto last_plan = plan_;
  if (told.plan) plan_ = told.plan;
  const auto last_view = std::exchange(view_, told.view);
  processes_->hear(now, view);
  if (prepared_) out_.emplace_back(action::WriteView{view_, plan_, rank_});
  if (!last_view || view.resizes == last_view->resizes) return;
  out_.emplace_back(job_event::ResizedInPlace{*view.last_resize, view.nodes});
  disconnect_from_lost_node(*view.last_resize, *last_plan);
}

void LocalAttempt::obey(Time now, const Directive& told, const Orders& orders) {
  ProcessSet& set = *processes_;
  const Order order = orders.order;
  switch (order) {
    case Order::kWait:
    case Order::kRun: break;
    case Order::kExamine: set.evidence().examine(); break;
    case Order::kInspect: set.hangs().inspect(now, told.hang_limit, out_); break;
    case Order::kLinger: set.wind_down(); break;
    case Order::kStopTrainers:
    case Order::kStopAll:
      if (orders.after_success) set.wind_down();
      set.stopper().stop(
          now, order == Order::kStopAll ? Stopper::Who::kEveryone : Stopper::Who::kTrainers,
          orders.requested ? spec_.timeouts.grace_after_request : spec_.timeouts.grace,
          orders.after_success, orders.requested);
      if (told.cause && !std::exchange(has_disconnected_, true))
        disconnect_from_lost_node(*told.cause, *plan_);
      break;
    case Order::kKill: set.stopper().kill_all(now); break;
  }
  departures_->observe(now, set, told.failures_stand || order >= Order::kStopTrainers,
                       orders.excused);
  if (prepared_) departures_->write(out_);
  set.stopper().be_patient_with_the_killed(orders.restart_waits);
  set.advance(now);
  if (order >= Order::kStopAll && sweep_ == Sweep::kNotYet && !set.anything_alive()) {
    sweep_ = Sweep::kAsked;
    out_.emplace_back(action::Sweep{});
  }
}

/// A process that waits for a silent host never gets to its handler for SIGTERM, and would use up
/// its grace.
void LocalAttempt::disconnect_from_lost_node(const Cause& cause, const Plan& plan) {
  if (!std::holds_alternative<reason::NodeLost>(cause.reason)) return;
  Roster roster = plan.roster;
  std::erase_if(roster, [](const Offer& seat) { return seat.is_vacant; });
  const auto lost = std::ranges::find(roster, cause.host, &Offer::name);
  // Over a shared address, the processes would lose the servers through which they save.
  if (lost != roster.end() && !lost->address.starts_with("127.") &&
      std::ranges::count(roster, lost->address, &Offer::address) == 1)
    out_.emplace_back(action::Disconnect{lost->address});
}

Time LocalAttempt::next_deadline() const {
  return processes_ ? std::min(processes_->next_deadline(), departures_->next_deadline()) : kNever;
}

NodeState LocalAttempt::state() const {
  NodeState state{.attempt = number_,
                  .offered = offer_.has_value(),
                  .has_plan = processes_ != nullptr,
                  .seating = seating_.value_or(0)};
  if (processes_) {
    processes_->describe(state);
    departures_->describe(state);
    state.plan_version = plan_->version;
    state.view_version = view_ ? view_->version : 0;
  }
  if (cut_off_) ++state.failures_seen;
  return state;
}

void LocalAttempt::describe(Time now, Report& report, bool has_verdict) const {
  if (!processes_) report.offer = offer_;
  if (cut_off_) report.failures.push_back(*cut_off_);
  if (!processes_ || has_verdict) return;
  processes_->describe(report);
  departures_->describe(report);
  if (!spec_.cluster.alone()) report.quiet = now - processes_->hangs().last_sign();
  if (report.state.gone) report.records = processes_->records();
}

}  // namespace psrun

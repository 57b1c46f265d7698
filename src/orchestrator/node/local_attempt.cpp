#include "orchestrator/node/local_attempt.hpp"

namespace psrun {

void LocalAttempt::claim_ports(const Directive& told) {
  if (!told.position || std::exchange(seating_, told.seating) == told.seating) return;
  offer_.reset();
  out_.emplace_back(action::ClaimPorts{*told.position});
}

void LocalAttempt::forget_seating() {
  seating_.reset();
  if (!processes_) offer_.reset();
}

ProcessSet& LocalAttempt::take_plan(const Directive& told, bool runs) {
  const int rank = told.position->rank;
  const std::string name = cat("psrun-", told.leader, "-", number_);
  processes_ = std::make_unique<ProcessSet>(spec_, *told.plan, rank, number_, out_, name);
  departures_.emplace(spec_, *told.plan, rank, number_);
  plan_ = told.plan.get();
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
  departures_->hear(told);
  if (told.fence) processes_->pass_fence(*told.fence);
  for (const Respawn& respawn : told.respawns) {
    if (order == Order::kRun || respawn.tolerated) processes_->respawn(now, respawn);
  }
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
      disconnect_from_lost_node(told);
      break;
    case Order::kKill: set.stopper().kill_all(now); break;
  }
  departures_->observe(now, set, told.failures_stand || order >= Order::kStopTrainers);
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
void LocalAttempt::disconnect_from_lost_node(const Directive& told) {
  if (!told.cause || !std::holds_alternative<reason::NodeLost>(told.cause->reason) ||
      std::exchange(has_disconnected_, true))
    return;
  const Roster& roster = plan_->roster;
  const auto lost = std::ranges::find(roster, told.cause->host, &Offer::name);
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

#include "orchestrator/departure_ledger.hpp"

namespace psrun {

DepartureLedger::DepartureLedger(const JobSpec& spec, const Plan& plan, int attempt)
    : spec_(spec),
      plan_(&plan),
      attempt_(attempt),
      is_kept_(!plan.of_role(spec, kServerRole).empty()) {}

bool DepartureLedger::concerns(ProcessId process) const {
  if (!is_kept_ || !plan_->has(process)) return false;
  const std::string& role = spec_.roles[plan_->processes[process].role].name;
  return role == kServerRole || role == kTrainerRole;
}

int DepartureLedger::first_life_of(ProcessId process) const {
  return attempt_ + plan_->roster[plan_->processes[process].node].lives_before;
}

void DepartureLedger::replan(const Plan& plan) {
  plan_ = &plan;
  for (const PlannedProcess& process : plan.processes) {
    if (spec_.roles[process.role].trains && first_life_of(process.id) > attempt_)
      add({process.id, first_life_of(process.id) - 1, Departure::How::kFinished});
  }
}

bool DepartureLedger::add(const Departure& departure) {
  if (!concerns(departure.process)) return false;
  const auto [entry, first] = latest_.try_emplace(departure.process, departure);
  Departure& known = entry->second;
  const bool later =
      std::pair(departure.restart_count, departure.how) > std::pair(known.restart_count, known.how);
  const bool is_open = known.how == Departure::How::kRestarting ||
                       known.restart_count < first_life_of(departure.process);
  if (!first && (!is_open || !later)) return false;
  entries_.push_back(known = departure);
  return true;
}

void DepartureLedger::give_up_on(int rank) {
  if (plan_->roster[rank].is_vacant) return;
  for (const ProcessId process : plan_->by_node[rank]) {
    // After a `restarting`, the next life may have begun.
    const auto known = latest_.find(process);
    const int next = known == latest_.end() ? 0 : known->second.restart_count + 1;
    add({process, std::max(next, first_life_of(process)), Departure::How::kGone});
  }
}

}  // namespace psrun

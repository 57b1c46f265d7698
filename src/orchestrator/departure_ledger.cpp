#include "orchestrator/departure_ledger.hpp"

namespace psrun {

DepartureLedger::DepartureLedger(const JobSpec& spec, const Plan& plan, int attempt)
    : plan_(plan),
      attempt_(attempt),
      servers_(plan.of_role(spec, kServerRole)),
      trainers_(plan.of_role(spec, kTrainerRole)) {}

bool DepartureLedger::concerns(ProcessId process) const {
  const auto among = [process](std::span<const PlannedProcess> role) {
    return !role.empty() && role.front().id <= process && process <= role.back().id;
  };
  return is_kept() && (among(servers_) || among(trainers_));
}

bool DepartureLedger::add(const Departure& departure) {
  if (!concerns(departure.process)) return false;
  const auto [entry, first] = latest_.try_emplace(departure.process, departure);
  Departure& known = entry->second;
  const bool later =
      std::pair(departure.restart_count, departure.how) > std::pair(known.restart_count, known.how);
  if (!first && (known.how != Departure::How::kRestarting || !later)) return false;
  entries_.push_back(known = departure);
  return true;
}

void DepartureLedger::give_up_on(int rank) {
  for (const ProcessId process : plan_.by_node[rank]) {
    // After a `restarting`, the next life may have begun.
    const auto known = latest_.find(process);
    add({process, known == latest_.end() ? attempt_ : known->second.restart_count + 1,
         Departure::How::kGone});
  }
}

}  // namespace psrun

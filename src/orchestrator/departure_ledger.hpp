#pragma once

#include <span>
#include <unordered_map>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// The departures of one attempt, each once, in the order in which they became known. It stays
/// empty in a job without servers.
class DepartureLedger {
 public:
  /// The plan must outlive it.
  DepartureLedger(const JobSpec& spec, const Plan& plan, int attempt);

  /// Says whether it is news. Nothing follows a process's `finished` or `gone`.
  bool add(const Departure& departure);

  /// Whichever of that node's processes were left are gone.
  void give_up_on(int rank);

  bool is_kept() const { return !servers_.empty(); }
  int size() const { return static_cast<int>(entries_.size()); }
  std::vector<Departure> after_first(int count) const {
    return {entries_.begin() + std::clamp(count, 0, size()), entries_.end()};
  }

 private:
  bool concerns(ProcessId process) const;

  const Plan& plan_;
  const int attempt_;
  const std::span<const PlannedProcess> servers_;
  const std::span<const PlannedProcess> trainers_;
  std::vector<Departure> entries_;
  std::unordered_map<ProcessId, Departure> latest_;
};

}  // namespace psrun

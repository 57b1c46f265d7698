#pragma once

#include <unordered_map>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// The departures of one attempt, each once, in the order in which they became known. It stays
/// empty in a job without servers.
class DepartureLedger {
 public:
  /// The plan must outlive it.
  DepartureLedger(const JobSpec& spec, const Plan& plan, int attempt);

  /// Says whether it is news. Only a newcomer in its seat follows a `finished` or `gone`.
  bool add(const Departure& departure);

  /// Whichever of that node's processes were left are gone.
  void give_up_on(int rank);

  /// The trainers that had a seat before its last change are excused.
  void replan(const Plan& plan);

  bool is_kept() const { return is_kept_; }
  int size() const { return static_cast<int>(entries_.size()); }
  std::vector<Departure> after_first(int count) const {
    return {entries_.begin() + std::clamp(count, 0, size()), entries_.end()};
  }

 private:
  bool concerns(ProcessId process) const;

  int first_life_of(ProcessId process) const;

  const JobSpec& spec_;
  const Plan* plan_;
  const int attempt_;
  const bool is_kept_;
  std::vector<Departure> entries_;
  std::unordered_map<ProcessId, Departure> latest_;
};

}  // namespace psrun

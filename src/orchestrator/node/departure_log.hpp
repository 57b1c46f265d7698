#pragma once

#include "orchestrator/departure_ledger.hpp"
#include "orchestrator/node/process_set.hpp"

namespace psrun {

/// What a node tells its processes of their peers' ends, during one attempt. It sees the ends of
/// its own and reports them, and hears of the others from the leader.
class DepartureLog {
 public:
  /// The plan must outlive it.
  DepartureLog(const JobSpec& spec, const Plan& plan, int rank, int attempt)
      : plan_(plan),
        ledger_(spec, plan, attempt),
        rank_(rank),
        nodes_(static_cast<int>(plan.roster.size())) {}

  /// Until `failures_stand`, a process that has failed may yet be restarted or tolerated.
  /// If they are `excused`, their peers go on without them, however they end.
  void observe(Time now, const ProcessSet& processes, bool failures_stand, bool excused = false);
  Time next_deadline() const { return announced_ < std::ssize(own_) ? pause_until_ : kNever; }
  void hear(const Directive& directive);
  void lose_other_nodes();
  /// A new leader knows of no departure, and counts them afresh.
  void start_over() { own_heard_ = heard_ = 0; }

  /// Asks for the lines that the file lacks.
  void write(Actions& out);

  void describe(NodeState& state) const { state.departures = announced_; }
  void describe(Report& report) const;

 private:
  void queue_ledger();

  const Plan& plan_;
  DepartureLedger ledger_;  ///< It has the other nodes' only once they are lost.
  const int rank_;
  const int nodes_;
  std::vector<Departure> own_;  ///< Only if there are other nodes to tell.
  int announced_ = 0;  ///< A change in this is reported at once, so a burst changes it seldom.
  Time pause_until_{};
  int own_heard_ = 0;                          ///< By the leader.
  int heard_ = 0;                              ///< From the leader.
  int queued_ = 0;                             ///< Of the ledger.
  std::vector<action::WriteDepartures> news_;  ///< All that was heard.
  std::vector<action::WriteDepartures> unwritten_;
  bool others_lost_ = false;
};

}  // namespace psrun

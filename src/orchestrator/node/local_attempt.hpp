#pragma once

#include "orchestrator/node/departure_log.hpp"
#include "orchestrator/node/process_set.hpp"

namespace psrun {

/// A node's part in one attempt: it claims ports, runs the plan that comes back, and at the end
/// sweeps up whatever has escaped its processes' groups.
class LocalAttempt {
 public:
  /// What the Node wants of the processes now.
  struct Orders {
    Order order = Order::kWait;
    bool after_success = false;  ///< A stop comes because the work is done.
    bool requested = false;      ///< Or because the user or a notice has asked for it.
    bool restart_waits = false;  ///< For these processes to be gone.
    bool excused = false;        ///< The node leaves, and the attempt is to go on without it.
  };

  LocalAttempt(const JobSpec& spec, int number, Actions& out)
      : spec_(spec), number_(number), out_(out) {}

  int number() const { return number_; }

  /// Once for each seating.
  void claim_ports(const Directive& told);
  void offer(const Offer& offer) { offer_ = offer; }
  /// A new leader deals ranks anew, or takes the attempt over.
  void forget_leader();

  bool can_take(const Directive& told) const {
    return told.plan && !processes_ && offer_ && told.position && !told.outcome;
  }
  /// No process starts unless it `runs`.
  ProcessSet& take_plan(const Directive& told, bool runs);
  void drop_plan();

  // These need the plan.
  void hear(Time now, const Directive& told, Order order);
  void obey(Time now, const Directive& told, const Orders& orders);

  /// The latest, which may be newer than the one that the processes began with.
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  /// Null unless the job has a use for one.
  const View* view() const { return view_.get(); }

  /// The other nodes' processes count as gone.
  void lose_other_nodes() {
    if (departures_) departures_->lose_other_nodes();
  }
  /// The attempt has failed here, for want of a leader.
  void cut_off(const Cause& cause) {
    if (processes_) cut_off_ = cause;
  }
  bool is_cut_off() const { return cut_off_.has_value(); }

  void swept() { sweep_ = Sweep::kDone; }
  bool idle() const { return !processes_ || sweep_ == Sweep::kDone; }

  /// Null until it has the plan.
  ProcessSet* processes() const { return processes_.get(); }
  Time next_deadline() const;

  NodeState state() const;
  /// The report has the node's state already.
  void describe(Time now, Report& report, bool has_verdict) const;

 private:
  enum class Sweep : std::uint8_t { kNotYet, kAsked, kDone };

  void take_view(Time now, const Directive& told);
  void disconnect_from_lost_node(const Cause& cause, const Plan& plan);

  const JobSpec& spec_;
  const int number_;
  Actions& out_;
  std::optional<int> seating_;  ///< The one that it has claimed ports for.
  std::optional<Offer> offer_;
  std::shared_ptr<const Plan> first_plan_;  ///< The processes refer to it.
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<const View> view_;
  int rank_ = 0;
  std::unique_ptr<ProcessSet> processes_;
  std::optional<DepartureLog> departures_;  ///< With the processes.
  bool prepared_ = false;  ///< Not if the plan came when the attempt was already ending.
  std::optional<Cause> cut_off_;
  bool has_disconnected_ = false;
  Sweep sweep_ = Sweep::kNotYet;
};

}  // namespace psrun

#pragma once

#include "sim/departure_referee.hpp"
#include "sim/elastic_referee.hpp"
#include "sim/ending_referee.hpp"

namespace psrun::sim {

/// Watches a run from outside the state machines, and notes every broken promise.
class Referee {
 public:
  Referee(const Scenario& scenario, const Time& now) : seen_{scenario, now} {}

  const Strings& complaints() const { return seen_.complaints; }
  std::uint64_t trace() const { return trace_; }
  const std::optional<Outcome>& verdict() const { return verdict_; }

  int leader() const { return elastic_.leader(); }
  int roster_size() const { return static_cast<int>(seen_.roster.size()); }
  bool runs_undisturbed(int attempt) const {
    return attempt == seen_.newest_attempt && undisturbed_;
  }

  /// Bit N is set if the variant's alternative N has occurred.
  std::uint64_t event_kinds() const { return event_kinds_; }
  std::uint64_t action_kinds() const { return action_kinds_; }

  void delivered(const Event& event) { event_kinds_ |= 1ULL << event.index(); }
  void acted(int host, const Action& action);
  void told(int host, const std::string& text);
  void answered(int host, const Route& asker);
  void suspended(int host, bool suspended) {
    seen_.hosts[host].suspended =
        suspended && seen_.hosts[host].attempt >= 0 && !seen_.hosts[host].alive.empty();
  }
  void saving(ProcessId id) { seen_.runs[id].saving = true; }
  void complained(ProcessId id) { seen_.runs[id].complained = true; }
  void gave_up(ProcessId id) { seen_.runs[id].hopeless = true; }
  void entered_barrier(ProcessId id) { seen_.runs[id].at_barrier = true; }
  void passed_barrier();
  void booted(int host);
  void joined(int host) { seen_.hosts[host].joined = true; }
  void told_of_failed_save() { ++failed_saves_told_; }
  void ranked(int host, int rank);
  void prepared(int host, const action::Prepare& request);
  void started(int host, ProcessId id, int restart_count, const RoleSpec& role);
  void ready(ProcessId id) { seen_.runs[id].ready = true; }
  void recorded(const Milestone& milestone) { ++milestones_[milestone.kind]; }
  void signalled(int host, const action::Signal& request);
  void exited(int host, ProcessId id, ExitStatus status);
  void gone(int host, ProcessId id);
  void dispatched(int host, const Directive& directive);
  void struck(const Fault& fault);
  void finished(int host, const action::Finish& finish);
  void ended(int host);
  void all_over();
  void expect(bool holds, std::string_view promise, int host = -1) {
    seen_.expect(holds, promise, host);
  }

  DepartureReferee& departures() { return departures_; }
  EndingReferee& endings() { return endings_; }
  ElasticReferee& membership() { return elastic_; }

 private:
  void begin_attempt(int attempt, const Plan& plan);
  void check_order(int host, const RoleSpec& role);
  Duration ending_bound() const;

  Facts seen_;
  DepartureReferee departures_{seen_};
  ElasticReferee elastic_{seen_};
  EndingReferee endings_{seen_};
  std::map<Milestone::Kind, int> milestones_;  ///< The leader's.
  NodeId run_ = 0;
  std::string server_key_;
  int failed_saves_ = 0;
  int failed_saves_told_ = 0;
  int starts_ = 0;
  int setups_done_ = 0;
  int trainers_alive_ = 0;
  bool hit_hard_ = false;     ///< By more than a notice.
  bool undisturbed_ = false;  ///< No fault or order to stop has come in this attempt.
  bool outcome_announced_ = false;
  int attempts_announced_ = 0;
  Time doomed_at_ = kNever;
  Time thawed_at_{};
  std::shared_ptr<const Cause> final_cause_;
  std::optional<Outcome> verdict_;
  std::uint64_t trace_ = 0;
  std::uint64_t event_kinds_ = 0;
  std::uint64_t action_kinds_ = 0;
};

}  // namespace psrun::sim

#pragma once

#include <map>
#include <set>

#include "orchestrator/events.hpp"
#include "sim/scenario.hpp"

namespace psrun::sim {

/// Watches a run from outside the state machines, and notes every broken promise.
class Referee {
 public:
  Referee(const Scenario& scenario, const Time& now)
      : scenario_(scenario), now_(now), hosts_(scenario.arrivals.size()) {}

  const Strings& complaints() const { return complaints_; }
  std::uint64_t trace() const { return trace_; }
  const std::optional<Outcome>& verdict() const { return verdict_; }

  int leader() const { return leader_; }
  int roster_size() const { return static_cast<int>(roster_.size()); }
  bool runs_undisturbed(int attempt) const { return attempt == newest_attempt_ && undisturbed_; }

  /// Bit N is set if the variant's alternative N has occurred.
  std::uint64_t event_kinds() const { return event_kinds_; }
  std::uint64_t action_kinds() const { return action_kinds_; }

  void delivered(const Event& event) { event_kinds_ |= 1ULL << event.index(); }
  void acted(int host, const Action& action);
  void told(int host, const std::string& text);
  void answered(int host, const Route& asker);
  void suspended(int host, bool suspended) {
    hosts_[host].suspended = suspended && hosts_[host].attempt >= 0 && !hosts_[host].alive.empty();
  }
  void saving(ProcessId id) { runs_[id].saving = true; }
  void complained(ProcessId id) { runs_[id].complained = true; }
  void gave_up(ProcessId id) { runs_[id].hopeless = true; }
  void entered_barrier(ProcessId id) { runs_[id].at_barrier = true; }
  void passed_barrier();
  void booted(int host);
  void joined(int host) { hosts_[host].joined = true; }
  void told_of_failed_save() { ++failed_saves_told_; }
  void ranked(int host, int rank);
  void prepared(int host, const action::Prepare& request);
  void started(int host, ProcessId id, int restart_count, const RoleSpec& role);
  void ready(ProcessId id) { runs_[id].ready = true; }
  void recorded(const Milestone& milestone) { ++milestones_[milestone.kind]; }
  void signalled(int host, const action::Signal& request);
  void exited(int host, ProcessId id, ExitStatus status);
  void gone(int host, ProcessId id);
  void wrote(int host, const Departure& line);
  /// That life ended a few messages ago.
  void departure_is_due(int attempt, ProcessId id, int restart_count);
  void dispatched(int host, const Directive& directive);
  void lost_touch(int host, const reason::LeaderLost& loss);
  void struck(const Fault& fault);
  void finished(int host, const action::Finish& finish);
  void ended(int host);
  void all_over();
  void expect(bool holds, std::string_view promise, int host = -1);

 private:
  struct Run {
    int restart_count = -1;
    bool trainer = false;
    bool sets_up = false;
    bool signalled = false;  ///< Before its exit.
    bool complained = false;
    bool saving = false;
    bool cut_short = false;
    Time terminated_at = kNever;
    bool ready = false;
    bool at_barrier = false;
    bool hopeless = false;  ///< It said that its failure is final.
    bool departed = false;  ///< Some node has written that it will not run again.
    std::optional<ExitStatus> exit;
  };
  struct Host {
    bool running = false;
    bool stopping = false;
    bool suspended = false;
    ProcessId setting_up = kNoProcess;
    bool set_up = false;
    int attempt = -1;
    Time booted_at{};
    Time thawed_at{};
    bool struck = false;
    bool joined = false;
    bool lost_quorum = false;
    bool trained = false;
    bool did_its_work = false;  ///< No process has failed or been stopped in this attempt.
    std::optional<std::pair<int, int>> done_when_told;  ///< The term and attempt of that notice.
    std::set<ProcessId> alive;
    std::map<ProcessId, Departure> departures;  ///< The last line about each.
  };

  /// One that froze may still have processes of an older attempt, which no longer count.
  bool outdated(int host) const { return hosts_[host].attempt < newest_attempt_; }
  bool elastic() const { return scenario_.spec.cluster.elastic(); }
  /// Whether the job must outlive its faults.
  bool must_go_on() const { return scenario_.story > Scenario::Story::kChaos && !quorum_lost_; }
  bool may_lose_nodes() const;
  void check_term(int host, const Directive& directive);
  int planned(int role) const;
  void begin_attempt(int attempt, const Plan& plan);
  void check_roster(const Plan& plan);
  void check_resizes(const Outcome& outcome);
  void check_cause(const Cause& cause);
  void check_order(int host, const RoleSpec& role);
  void check_success(const Outcome& outcome);
  void check_story(const Outcome& outcome);
  Duration ending_bound() const;

  const Scenario& scenario_;
  const Time& now_;
  std::vector<Host> hosts_;
  std::map<ProcessId, Run> runs_;              ///< The latest of each.
  std::map<Milestone::Kind, int> milestones_;  ///< The leader's.
  NodeId run_ = 0;
  std::string server_key_;
  int failed_saves_ = 0;
  int failed_saves_told_ = 0;
  int starts_ = 0;
  int setups_done_ = 0;
  int trainers_alive_ = 0;
  int newest_attempt_ = -1;
  Time attempt_began_at_{};
  std::vector<int> roster_;   ///< Its hosts, by rank.
  bool hit_hard_ = false;     ///< By more than a notice.
  bool undisturbed_ = false;  ///< No fault or order to stop has come in this attempt.
  bool quorum_lost_ = false;
  int leader_ = 0;
  int term_ = 1;
  bool outcome_announced_ = false;
  int attempts_announced_ = 0;
  Time doomed_at_ = kNever;
  Time thawed_at_{};
  std::shared_ptr<const Cause> final_cause_;
  std::optional<Outcome> verdict_;
  Strings complaints_;
  std::uint64_t trace_ = 0;
  std::uint64_t event_kinds_ = 0;
  std::uint64_t action_kinds_ = 0;
};

}  // namespace psrun::sim

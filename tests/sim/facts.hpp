#pragma once

#include <map>
#include <set>

#include "orchestrator/events.hpp"
#include "sim/scenario.hpp"

namespace psrun::sim {

/// Prints only while one seed is replayed.
void narrate(Time now, int host, const std::string& text);

/// What the referees have seen so far, and what they object to.
struct Facts {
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
    bool is_paused = false;  ///< Its processes are, by SIGSTOP.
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
  };

  void expect(bool holds, std::string_view promise, int host = -1);

  /// One that froze may still have processes of an older attempt, which no longer count.
  bool outdated(int host) const { return hosts[host].attempt < newest_attempt; }
  bool elastic() const { return scenario.spec.cluster.elastic(); }
  /// How many processes of that role the attempt has.
  int planned(int role) const;

  const Scenario& scenario;
  const Time& now;
  std::vector<Host> hosts = std::vector<Host>(scenario.arrivals.size());
  std::map<ProcessId, Run> runs;  ///< The latest of each.
  std::vector<int> roster;        ///< Its hosts, by rank.
  int newest_attempt = -1;
  Time attempt_began_at{};
  bool any_struck = false;
  bool any_finished = false;  ///< A trainer of this attempt has done all the work.
  Strings complaints;
};

}  // namespace psrun::sim

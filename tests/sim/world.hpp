#pragma once

#include <deque>
#include <functional>
#include <map>

#include "orchestrator/launcher.hpp"
#include "orchestrator/protocol/wire.hpp"
#include "sim/referee.hpp"

namespace psrun::sim {

/// Runs the real Launcher on a fake clock, network and kernel.
class World {
 public:
  explicit World(const Scenario& scenario);

  /// Runs until nothing is left to happen. The referee has the findings.
  const Referee& run();

 private:
  static constexpr int kNoHost = -1;

  struct Process {
    int pid = 0;
    int restart_count = 0;
    bool trainer = false;
    bool signalled = false;
    bool exited = false;
    bool group_remains = false;
    bool stubborn = false;
    bool frozen = false;
    bool doomed = false;  ///< Its end is settled; it will not succeed first.
  };

  struct Host {
    std::unique_ptr<Launcher> launcher;  ///< Null before psrun starts and after it has ended.
    NodeId id = 0;
    int follows = 0;  ///< Where its line to the leader goes.
    int connection = 0;
    std::optional<action::KeepGoodbye> kept;
    Time tick_at = kNever;
    Time cut_until{};
    Time deaf_until{};
    Time mute_until{};
    Time frozen_until{};
    std::shared_ptr<const Plan> plan;
    int attempt = -1;
    bool awaits_sidecar = false;
    std::map<ProcessId, Process> processes;
    std::map<ProcessId, Closure> closures;
  };

  // The clock.
  void at(Time time, int host, std::function<void()> work);

  // The network: network.cpp.
  Route route_of(int host) const;
  bool reaches(int from, int to) const;
  void transmit(int from, int to, const std::function<void()>& arrive, int owner);
  void send_election_message(int from, int to, const Route& route, const ElectionMessage& message);
  void intrude();
  void close_line(int follower);
  void hang_up(int host);

  // psrun.
  void boot(int host);
  void deliver(int host, Event event);
  void end_psrun(int host);
  void strike(Fault fault);
  void strike_if_bearable(Fault fault);
  void stall_before_an_early_fault(int leader, const Directive& directive);
  void give_notice_if_done(int host, const Report& report);
  void end_second_job(int host);

  // What it asks for. An answer that is returned comes before any other event.
  using Answer = std::optional<Event>;
  Answer act(int host, const action::SendToLeader& send);
  Answer act(int host, const action::SendToNode& send);
  Answer act(int host, const action::Call& call);
  Answer act(int host, const action::Follow& follow);
  Answer act(int host, const action::Lead& lead);
  Answer act(int host, const action::KeepGoodbye& kept);
  Answer act(int host, const action::SendToRole& send);
  Answer act(int host, const action::Answer& request);
  Answer act(int host, const action::ClaimPorts& request);
  Answer act(int host, const action::Prepare& request);
  Answer act(int host, const action::WriteDepartures& request);
  Answer act(int host, const action::Finish& finish);
  Answer act(int host, const JobEvent& event);
  Answer act(int host, const Milestone& milestone);
  static Answer act(int /*host*/, const action::Sweep& /*sweep*/) { return event::Swept{}; }
  static Answer act(int /*host*/, const action::Redial& /*redial*/) { return {}; }
  Answer act(int host, const action::OpenLogs& request);

  // The kernel.
  Answer act(int host, const action::Spawn& request);
  Answer act(int host, const action::Signal& request);
  Answer act(int host, const action::Inspect& request);
  Answer act(int host, const action::Examine& request);
  Answer act(int host, const action::Measure& request);
  Answer act(int host, const action::ReadOutput& request);
  Answer act(int host, const action::ProbeListeners& request);
  Answer act(int host, const action::BootstrapReply& reply);
  void fail(int host, ProcessId id, const char* output);
  void say(int host, ProcessId id, RoleMessage message);
  void expect_departure(int host, ProcessId id, int restart_count);
  void keep_saving(int host, ProcessId id);
  void later(Duration wait, int host, ProcessId id, const std::function<void(Process&)>& work);
  void exit(int host, ProcessId id, ExitStatus status, const std::string& output = "");
  void keep_printing(int host, ProcessId id);
  void lose_peers_on(int lost);
  void begin_cascade(int host, ProcessId id);

  const Scenario& scenario_;
  Random random_;
  Referee referee_;
  Time now_{};
  std::multimap<Time, std::pair<int, std::function<void()>>> agenda_;
  std::vector<Host> hosts_;
  std::vector<Fault> splits_;
  NodeId run_ = 0;
  int attempts_struck_ = 0;
  int attempts_stalled_ = 0;
  DirectiveEncoder encoder_;
  int next_id_ = 1;
  int failures_left_;
  Time silent_until_{};  ///< All wait for one that is at a breakpoint.
  bool all_silent_ = false;
};

}  // namespace psrun::sim

#pragma once

#include <deque>
#include <functional>
#include <map>

#include "orchestrator/coordinator.hpp"
#include "orchestrator/node.hpp"
#include "orchestrator/wire.hpp"
#include "sim/referee.hpp"

namespace psrun::sim {

/// Runs the real Node and Coordinator on a fake clock, network and kernel.
class World {
 public:
  explicit World(const Scenario& scenario);

  /// Runs until nothing is left to happen. The referee has the findings.
  const Referee& run();

 private:
  struct Process {
    int pid = 0;
    bool trainer = false;
    bool exited = false;
    bool group_remains = false;
    bool stubborn = false;
    bool frozen = false;
    bool doomed = false;  ///< Its end is settled; it will not succeed first.
  };

  struct Host {
    std::unique_ptr<Node> node;  ///< Null before psrun starts and after it has ended.
    NodeId id = 0;
    int connection = 0;
    Time tick_at = kNever;
    Time cut_until{};
    Time frozen_until{};
    std::shared_ptr<const Plan> plan;
    std::map<ProcessId, Process> processes;
  };

  // The clock.
  void at(Time time, int host, std::function<void()> work);

  // The network.
  Route route_of(int host) const;
  void transmit(int follower, int to, const std::function<void()>& arrive);
  void send(int host, const Report& report);
  void send(const Dispatch& dispatch);
  void hang_up(int host);

  // psrun.
  void boot(int host);
  void deliver(int host, NodeEvent event);
  void coordinate(const CoordinatorEvent& event);
  void act(int host, const NodeAction& action, std::deque<NodeEvent>& answers);
  void end_psrun(int host);
  void strike(const Fault& fault);

  // The kernel.
  NodeEvent spawn(int host, const action::Spawn& request);
  void later(Duration wait, int host, ProcessId id, const std::function<void(Process&)>& work);
  void exit(int host, ProcessId id, ExitStatus status, const std::string& output = "");
  void signal(int host, const action::Signal& request);
  void keep_printing(int host, ProcessId id);
  void begin_cascade(int host, ProcessId id);
  void inspect(int host, const action::Inspect& request);

  const Scenario& scenario_;
  Random random_;
  Referee referee_;
  Time now_{};
  std::multimap<Time, std::pair<int, std::function<void()>>> agenda_;
  std::vector<Host> hosts_;
  std::unique_ptr<Coordinator> coordinator_;
  Time coordinator_tick_at_ = kNever;
  DirectiveEncoder encoder_;
  int next_id_ = 1;
  int failures_left_;
  bool all_silent_ = false;
};

}  // namespace psrun::sim

#pragma once

#include "orchestrator/blame/connection_ledger.hpp"
#include "sim/stage.hpp"

namespace psrun::sim {

/// The simulated processes: how they run, fail and take signals.
class Kernel {
 public:
  explicit Kernel(Stage& stage) : stage_(stage) {}

  Answer act(int host, const action::Spawn& request);
  Answer act(int host, const action::Signal& request);
  Answer act(int host, const action::Inspect& request);
  Answer act(int host, const action::Examine& request);
  Answer act(int host, const action::Measure& request);
  Answer act(int host, const action::ReadOutput& request);
  Answer act(int host, const action::ProbeListeners& request);
  Answer act(int host, const action::BootstrapReply& reply);
  static Answer act(int /*host*/, const action::Disconnect& /*request*/) { return {}; }
  static Answer act(int /*host*/, const action::Sweep& /*sweep*/) { return event::Swept{}; }

  void begin_attempt(int host) { connections_[host] = {}; }
  void kill_all(int host) { processes_[host].clear(); }
  void lose_peers_on(int lost);

 private:
  struct Process {
    int pid = 0;
    int restart_count = 0;
    bool trainer = false;
    bool signalled = false;
    bool exited = false;
    bool group_remains = false;
    bool stubborn = false;
    bool frozen = false;
    std::string output;   ///< So far.
    bool doomed = false;  ///< Its end is settled; it will not succeed first.
  };

  void fail(int host, ProcessId id, const char* output);
  void say(int host, ProcessId id, RoleMessage message);
  void expect_departure(int host, ProcessId id, int restart_count);
  void keep_saving(int host, ProcessId id);
  void later(Duration wait, int host, ProcessId id, const std::function<void(Process&)>& work);
  void exit(int host, ProcessId id, ExitStatus status, const std::string& output = "");
  void keep_printing(int host, ProcessId id);
  void close_connection(int host, ProcessId id, int peer_host, ProcessId peer);
  void begin_silent_cascade(int culprit_host, ProcessId culprit);
  void begin_cascade(int host, ProcessId id);

  Stage& stage_;
  const Scenario& scenario_ = stage_.scenario;
  const Time& now_ = stage_.now;
  Random& random_ = stage_.random;
  Referee& referee_ = stage_.referee;
  std::vector<Host>& hosts_ = stage_.hosts;
  std::vector<std::map<ProcessId, Process>> processes_{hosts_.size()};
  std::vector<ConnectionLedger> connections_{hosts_.size()};
  std::set<ConnectionLedger::Ends> closed_first_;  ///< These ends are in TIME_WAIT.
  std::vector<ConnectionLedger::Closed> just_closed_;
  int failures_left_ = scenario_.failures_allowed;
  Time silent_until_{};  ///< All wait for one that is at a breakpoint.
  bool all_silent_ = false;
};

}  // namespace psrun::sim

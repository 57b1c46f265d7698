#pragma once

#include "sim/kernel.hpp"
#include "sim/members.hpp"
#include "sim/network.hpp"

namespace psrun::sim {

/// Runs the real Launcher on a fake clock, network and kernel, and deals out the scenario's faults.
class World {
 public:
  explicit World(const Scenario& scenario)
      : stage_{scenario, [this](int host, Event event) { deliver(host, std::move(event)); }} {}

  /// Runs until nothing is left to happen. The referee has the findings.
  const Referee& run();

 private:
  void boot(int host);
  void deliver(int host, Event event);
  void end_psrun(int host);
  void strike(Fault fault);
  void strike_if_bearable(Fault fault);
  void stall_before_an_early_fault(int leader, const Directive& directive);
  void give_notice_if_done(int host, const Report& report);
  void end_second_job(int host);

  // What psrun asks for. The rest is for the kernel or the network.
  Answer act(int host, const action::SendToLeader& send);
  Answer act(int host, const action::SendToNode& send);
  Answer act(int host, const action::KeepGoodbye& kept);
  Answer act(int host, const action::SendToRole& send);
  Answer act(int host, const action::Answer& request);
  Answer act(int host, const action::ClaimPorts& request);
  Answer act(int host, const action::Prepare& request);
  Answer act(int host, const action::WriteDepartures& request);
  Answer act(int host, const action::WriteView& request) { return members_.act(host, request); }
  Answer act(int host, const action::Spawn& request);
  Answer act(int host, const action::Finish& finish);
  Answer act(int host, const JobEvent& event);
  Answer act(int host, const Milestone& milestone);
  Answer act(int host, const action::OpenLogs& request);
  Answer act(int host, const auto& request) {
    if constexpr (requires { kernel_.act(host, request); }) {
      return kernel_.act(host, request);
    } else {
      return network_.act(host, request);
    }
  }

  Stage stage_;
  const Scenario& scenario_ = stage_.scenario;
  const Time& now_ = stage_.now;
  Random& random_ = stage_.random;
  Referee& referee_ = stage_.referee;
  std::vector<Host>& hosts_ = stage_.hosts;
  Kernel kernel_{stage_};
  Members members_{stage_};
  Network network_{stage_};
  NodeId run_ = 0;
  int attempts_struck_ = 0;
  int attempts_stalled_ = 0;
};

}  // namespace psrun::sim

#pragma once

#include "orchestrator/election/election.hpp"
#include "orchestrator/leader/coordinator.hpp"
#include "orchestrator/node/node.hpp"

namespace psrun {

/// One psrun, without clock or I/O: its Node, on the leader the Coordinator too, in an elastic job
/// the Election that says which node that is, and the routes of psctl's questions. The event loop
/// and the simulator both drive it, and decide nothing.
class Launcher {
 public:
  /// `job_id` is used when the job was given none.
  Launcher(const JobSpec& spec, const NodeIdentity& identity, const std::string& job_id, Time now);
  Launcher(const Launcher&) = delete;

  Actions step(Time now, const Event& event);
  Time next_deadline() const;

  /// The leader stays until the others have the outcome, unless it is asked to go.
  bool finished() const;

  /// The user has killed psrun or has asked twice, and so will not wait for the console.
  bool hurried() const { return stop_requests_ > 1 || abandoned_; }

  const Node& node() const { return node_; }

 private:
  void on(const event::Tick& tick);
  void on(const event::Reported& event);
  void on(const event::RouteDropped& event) { elect_and_coordinate(event); }
  void on(const event::ElectionHeard& event);
  void on(const event::Heard& event);
  void on(const event::RelayPassing& event);
  void on(const event::Relayed& event);
  void on(const event::Asked& event);
  void on(const event::RoleSent& event);
  void on(const event::StopRequested& event);
  void on(const event::Abandoned& event);
  void on(const auto& about_this_node) { node_.step(now_, about_this_node); }
  void coordinate(const auto& event) {
    if (coordinator_) coordinator_->step(now_, event);
  }
  void elect_and_coordinate(const auto& event) {
    if (election_) election_->hear(event);
    follow_election();
    coordinate(event);
  }
  void follow_election();
  void add_election_messages();
  bool elects() const { return election_ && (coordinator_ || !node_.has_verdict()); }

  const JobSpec& spec_;
  const NodeIdentity identity_;
  Actions out_;
  Time now_;
  Node node_;
  std::optional<Election> election_;
  std::optional<Coordinator> coordinator_;
  int leader_changes_ = 0;
  int stop_requests_ = 0;
  bool abandoned_ = false;
  bool asked_to_go_ = false;
};

}  // namespace psrun

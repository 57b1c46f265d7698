#pragma once

#include "orchestrator/node/local_process.hpp"

namespace psrun {

/// Holds a node's processes back until the roles that they come after are up, on every node.
class StartOrder {
 public:
  StartOrder(const JobSpec& spec, const LocalProcesses& processes);

  /// Of the roles that others wait for, those that are up on this node.
  std::vector<int> up_here() const;
  void hear(const std::vector<int>& up_everywhere) { up_ = up_everywhere; }

  bool allows(const LocalProcess& process) const { return awaited_by(process) == nullptr; }

  /// Finds out which servers listen, and tells the user of a long wait.
  void advance(Time now, Actions& out);
  Time next_deadline() const;

 private:
  const RoleSpec* awaited_by(const LocalProcess& process) const;
  std::vector<ProcessId> not_listening() const;

  const JobSpec& spec_;
  const LocalProcesses& processes_;
  std::vector<int> gates_;
  std::vector<int> up_;
  Time probe_at_{};
  std::optional<Time> notice_at_;
};

}  // namespace psrun

#pragma once

#include "orchestrator/node/local_process.hpp"

namespace psrun {

/// What a node's processes have to do with the View: which have declared that they survive a
/// resize, whether they take each one up in time, and which slots its servers have copied.
class Survivors {
 public:
  Survivors(const JobSpec& spec, LocalProcesses& processes) : spec_(spec), processes_(processes) {}

  void hear(Time now, const View& view);
  void hear(Time now, LocalProcess& process, const RoleMessage& message);

  /// Time in which the processes could not run does not count against them.
  void resume(Time now);

  /// Gives the cause for a new attempt, if a process has not taken up a resize in time.
  std::optional<Cause> check(Time now);
  Time next_deadline() const;

  /// The same, for a process that has failed before it did.
  std::optional<Cause> excuse(const LocalProcess& process) const;

  void describe(NodeState& state) const;

 private:
  const JobSpec& spec_;
  LocalProcesses& processes_;
  bool has_news_ = spec_.has_slots();  ///< In most jobs the leader needs to know nothing.
  int resizes_ = 0;
  int resized_in_epoch_ = 0;
};

}  // namespace psrun

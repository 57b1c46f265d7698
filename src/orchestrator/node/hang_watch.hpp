#pragma once

#include "orchestrator/node/local_process.hpp"

namespace psrun {

/// Notices a process that never gets ready or falls silent, and looks at what it is doing.
///
/// Silence is excused while the process uses the CPU and another one, on any node, shows progress.
/// That is measured twice, half way to the limit and at it. One that has sent beats has no excuse.
class HangWatch {
 public:
  HangWatch(const Timeouts& limits, LocalProcesses& processes)
      : limits_(limits), processes_(processes) {}

  /// Gives the first process that is over its limit.
  std::optional<Cause> check(Time now, Actions& out);
  Time next_deadline() const;

  void measured(Time now, const event::Usage& usage);

  /// The latest sign of life on this node, and one that is known from the others.
  Time last_sign() const;
  void hear_of_sign(Time at) { sign_elsewhere_ = at; }

  /// An empty `operation` ends the process's work on its disk.
  void hear_of_disk(Time now, LocalProcess& process, const std::string& operation) const;

  /// Time in which the job was held up is nobody's fault.
  void resume(Time now);

  /// `limit` is the one that some process of the job has passed.
  void inspect(Time now, Duration limit, Actions& out);
  void judge(const event::Inspected& event);
  bool inspecting() const { return inspected_at_.has_value(); }
  const std::optional<std::vector<Finding>>& findings() const { return findings_; }

 private:
  Time ready_deadline(const LocalProcess& process) const;
  Time stall_deadline(const LocalProcess& process) const;
  Time measure_at(const LocalProcess& process) const;
  bool suspect(Time now, const LocalProcess& process) const;
  Cause hang_of(Time now, const LocalProcess& process) const;

  const Timeouts& limits_;
  LocalProcesses& processes_;
  Time resumed_at_{};
  Time sign_elsewhere_{};
  Time probe_at_{};
  std::optional<Time> inspected_at_;
  Duration passed_limit_{};
  std::optional<std::vector<Finding>> findings_;
};

}  // namespace psrun

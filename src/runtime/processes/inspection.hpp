#pragma once

#include "runtime/processes/process_host.hpp"

namespace psrun {

/// The process that does a role's work, seen through any wrapper scripts.
pid_t worker_of(const std::vector<pid_t>& tree);

/// One look at a hung job's processes: their kernel states, then the stacks of Python ones.
class Inspection {
 public:
  /// Sends SIGABRT to those whose stack it wants.
  Inspection(const action::Inspect& request, ProcessHost& host);

  /// Gives the result once the stacks are printed, or have been waited for long enough.
  std::optional<event::Inspected> poll();
  Time next_poll() const { return next_poll_; }

 private:
  ProcessHost& host_;
  std::vector<event::Observation> observations_;
  std::map<ProcessId, pid_t> dumping_;
  Time give_up_at_;
  Time next_poll_{};
};

}  // namespace psrun

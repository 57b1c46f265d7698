#pragma once

#include <list>

#include "orchestrator/node/local_process.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/poller.hpp"

namespace psrun {

/// Runs py-spy, which reads a Python's stacks without stopping it.
class PySpy {
 public:
  /// Gets what py-spy has printed, or why it cannot run. That is empty if the process is no Python.
  using Done = std::function<void(const std::string&)>;

  PySpy(const LaunchConfig& launch, Poller& poller) : launch_(launch), poller_(poller) {}

  /// `done` may be called later.
  void run(const RoleSpec& role, pid_t pid, Strings arguments, const Done& done);

 private:
  struct Run {
    Fd output;
    std::string text;
  };

  const LaunchConfig& launch_;
  Poller& poller_;
  std::list<Run> runs_;
};

}  // namespace psrun

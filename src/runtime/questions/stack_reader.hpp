#pragma once

#include <list>

#include "orchestrator/node/local_process.hpp"
#include "report/json.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/poller.hpp"

namespace psrun {

/// Finds where a process is without stopping it: the kernel's view and, with py-spy, Python's.
class StackReader {
 public:
  using Reply = std::function<void(json::Value)>;

  StackReader(const LaunchConfig& launch, Poller& poller) : launch_(launch), poller_(poller) {}

  /// `reply` may be called later.
  void read(const LocalProcess& process, const Reply& reply);

 private:
  struct Spy {
    Fd output;
    std::string text;
  };

  void start_spy(const std::string& program, pid_t pid, json::Value place, const Reply& reply);

  const LaunchConfig& launch_;
  Poller& poller_;
  std::list<Spy> spies_;
};

}  // namespace psrun

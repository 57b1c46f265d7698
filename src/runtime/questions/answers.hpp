#pragma once

#include "orchestrator/node/node.hpp"
#include "runtime/processes/process_host.hpp"
#include "runtime/questions/profiler.hpp"

namespace psrun {

/// Answers psctl, in JSON, from the node's state, its processes, /proc and the logs.
class Answerer {
 public:
  Answerer(const LaunchConfig& launch, Poller& poller, ProcessHost& host, Deliver deliver,
           std::string private_dir)
      : spec_(launch.spec),
        host_(host),
        spy_(launch, poller),
        deliver_(std::move(deliver)),
        private_dir_(std::move(private_dir)) {}

  /// Delivers Relayed, perhaps later.
  void answer(const Relay& asked, const Node& node, const std::string& log_dir);

  /// Says when to call it again.
  Time attend() { return profiler_.attend(); }

 private:
  void read_stack(const LocalProcess& process, const std::function<void(json::Value)>& reply);

  const JobSpec& spec_;
  ProcessHost& host_;
  PySpy spy_;
  Profiler profiler_{spy_};
  Deliver deliver_;
  const std::string private_dir_;
};

}  // namespace psrun

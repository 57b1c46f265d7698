#pragma once

#include "orchestrator/node/node.hpp"
#include "runtime/processes/process_host.hpp"
#include "runtime/questions/stack_reader.hpp"

namespace psrun {

/// Answers psctl, in JSON, from the node's state, its processes, /proc and the logs.
class Answerer {
 public:
  Answerer(const LaunchConfig& launch, Poller& poller, ProcessHost& host, Deliver deliver)
      : spec_(launch.spec), host_(host), stacks_(launch, poller), deliver_(std::move(deliver)) {}

  /// Delivers Relayed, perhaps later.
  void answer(const Relay& asked, const Node& node, const std::string& log_dir);

 private:
  const JobSpec& spec_;
  ProcessHost& host_;
  StackReader stacks_;
  Deliver deliver_;
};

}  // namespace psrun

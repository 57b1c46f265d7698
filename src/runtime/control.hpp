#pragma once

#include "health/channel.hpp"
#include "orchestrator/wire.hpp"
#include "runtime/process_host.hpp"

namespace psrun {

/// Serves this node's end of PSRUN_HEALTH: what roles say, and what psctl asks. A question for
/// another node goes there through the leader.
class Control {
 public:
  Control(const LaunchConfig& launch, const Node& node, ProcessHost& host, Channel& channel,
          Deliver deliver)
      : launch_(launch),
        node_(node),
        host_(host),
        channel_(channel),
        deliver_(std::move(deliver)) {}

  void on_message(const std::string& route, std::string_view bytes);
  void on_relay(const Relay& relay);
  void set_log_dir(std::string log_dir) { log_dir_ = std::move(log_dir); }

 private:
  class Desk;

  const LaunchConfig& launch_;
  const Node& node_;
  ProcessHost& host_;
  Channel& channel_;
  Deliver deliver_;
  std::string log_dir_;
};

}  // namespace psrun

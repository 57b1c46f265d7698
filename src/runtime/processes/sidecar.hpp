#pragma once

#include "orchestrator/events.hpp"
#include "planner/frameworks/framework.hpp"
#include "runtime/poller.hpp"

namespace psrun {

/// A framework's helper process on this node, for one attempt. It writes lines to descriptor 3:
///
/// - `env RANK NAME=VALUE`: a variable for that rank, or for all if RANK is *.
/// - `port PORT`: the ranks' connections to this port say nothing about their peers.
/// - `ready`: the ranks may start, and need it from now on.
/// - `from RANK REQUEST`: a bootstrap request on that rank's behalf.
///
/// If it ends before `ready`, the ranks start without it.
class Sidecar {
 public:
  using Start = std::function<void(int output, int descriptor_3)>;

  Sidecar(SidecarSpec spec, const AttemptContext& context, const Start& start, Poller& poller,
          std::function<void(Event)> deliver);

  /// Gives it a moment to tidy up, if it does. The sweep ends it.
  ~Sidecar();

  void read();
  void send(const std::string& line);

  /// Gives up on one that is too slow, and says when to call again.
  Time attend();

  Environment variables_for(int rank);
  int port() const { return port_; }

 private:
  void handle(std::string_view line, std::vector<Event>& events);
  void ended(const std::string& last_words);

  SidecarSpec spec_;
  Poller& poller_;
  std::function<void(Event)> deliver_;
  std::string output_path_;
  std::map<std::string, ProcessId> processes_;    ///< By rank.
  std::map<std::string, Environment> variables_;  ///< By rank.
  Fd socket_;
  std::string input_;
  int port_ = 0;
  bool ready_ = false;
  Time ready_by_ = kNever;
};

}  // namespace psrun

#pragma once

#include "platforms/platform.hpp"

namespace psrun {

/// Nodes that have joined end by themselves well within this. Those that have not are stopped.
constexpr Duration kStragglerWait = 3s;

/// What a fan-out makes of its nodes' ends. The first bad one speaks for the job, or else
/// the leader.
class FanoutResult {
 public:
  struct End {
    ExitStatus exit;
    std::optional<std::string> report;  ///< Its last words, if it got so far.
    std::string errors;                 ///< The end of its stderr before those.
    bool console_stuck = false;
    bool leads = false;
  };

  void node_ended(Time now, const FanoutNode& node, const End& end);
  /// The fan-out itself cannot go on.
  void give_up(int status, const std::string& why);

  std::optional<int> status() const { return status_; }
  const std::string& report() const { return report_; }
  /// When the nodes that are left must be told to stop.
  Time stop_at() const { return stop_at_; }

 private:
  void conclude(Time now, int status, const std::string& report);

  std::optional<int> status_;
  std::string report_;
  Time stop_at_ = kNever;
};

}  // namespace psrun

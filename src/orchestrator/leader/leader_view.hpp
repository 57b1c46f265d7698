#pragma once

#include "orchestrator/events.hpp"
#include "orchestrator/leader/failure_judge.hpp"

namespace psrun {

/// The phases are explained at Coordinator.
enum class JobPhase : std::uint8_t {
  kGathering,
  kRunning,
  kLingering,
  kStopping,
  kAnnouncing,
  kFinished
};

/// Where the current attempt stands. A restart begins a new one; the JobRecord outlives it.
struct Attempt {
  FailureJudge judge;
  int number = 0;
  Time not_before{};
  JobPhase phase = JobPhase::kGathering;
  Order order = Order::kWait;
  bool planned = false;
  Time linger_until = kNever;
  std::shared_ptr<const Cause> cause;
  bool restarting = false;  ///< The cause ends only this attempt.
  bool cause_replaced = false;

  bool judging() const { return judge.phase() != FailureJudge::Phase::kWatching; }
  bool settling() const { return judge.phase() == FailureJudge::Phase::kSettling; }
  bool job_never_began() const { return !planned && number == 0; }
};

/// The nodes that get a directive at the end of this tick, each once.
class DirectiveQueue {
 public:
  void add(NodeRecord& node) {
    if (!node.route.empty() && !std::exchange(node.directive_queued, true)) nodes_.push_back(&node);
  }
  std::vector<NodeRecord*> take() {
    for (NodeRecord* node : nodes_) node->directive_queued = false;
    return std::exchange(nodes_, {});
  }

 private:
  std::vector<NodeRecord*> nodes_;
};

/// What the Coordinator shows to its helpers. They may seat nodes and speak to them, but only it
/// moves the job on.
struct LeaderView {
  const JobSpec& spec;
  const NodeId self;
  const Time born_at;  ///< The job's, by this node's clock.
  const Time& now;
  const JobRecord& record;
  const Attempt& attempt;
  Membership& nodes;
  DirectiveQueue& queue;
  Actions& out;

  void tell_all() const {
    for (NodeRecord& node : nodes.records()) {
      if (node.present) queue.add(node);
    }
  }
  void note(Milestone::Kind kind, const std::string& host) const {
    out.emplace_back(Milestone{kind, attempt.number, host});
  }
};

}  // namespace psrun

#pragma once

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// Completes the ranks' barriers across nodes. What they put is only bytes to it.
class FenceCollector {
 public:
  /// Says whether that was the last of the plan's nodes to arrive.
  bool enter(const Fence& part, const Plan& plan) {
    open_.entries.insert(open_.entries.end(), part.entries.begin(), part.entries.end());
    if (absent_ == 0)
      absent_ = std::ssize(plan.roster) - std::ranges::count(plan.local_world_sizes, 0);
    if (--absent_ > 0) return false;
    open_.epoch = part.epoch;
    passed_ = std::make_shared<Fence>(std::exchange(open_, {}));
    return true;
  }

  /// The latest complete barrier, unless the node has passed it already.
  std::shared_ptr<const Fence> news_for(const NodeState& node) const {
    return passed_ && node.fence_passed < passed_->epoch ? passed_ : nullptr;
  }

 private:
  Fence open_;
  std::ptrdiff_t absent_ = 0;
  std::shared_ptr<const Fence> passed_;
};

}  // namespace psrun

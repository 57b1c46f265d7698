#pragma once

// Whether a failure is the cause, or only the echo of another.

#include "orchestrator/events.hpp"

namespace psrun {

/// From the first closures after `since`. Only one process's own times are ever compared.
CloseOrder close_order_of(const std::vector<Closure>& closures, Time since);

inline bool has_lost_peer(CloseOrder close_order) {
  return close_order == CloseOrder::kLostPeer || close_order == CloseOrder::kPartlyLost;
}

/// Sets the kind and the suspicion of a failure that has its exit, tail and close order.
void assess(Cause& failure, const Bursts& output);

/// For one whose error is that of a known victim: it counts as saying that it lost a peer.
void discount_words(Cause& failure);

/// Puts first the process that the others are most likely waiting for.
void rank_findings(std::vector<Finding>& findings);

}  // namespace psrun

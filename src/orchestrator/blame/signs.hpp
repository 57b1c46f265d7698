#pragma once

// What one failure shows of being the cause, or only the echo of another.

#include "orchestrator/events.hpp"

namespace psrun {

/// From the first closures after `since`. Only one process's own times are ever compared.
CloseOrder close_order_of(const std::vector<Closure>& closures, Time since);

/// Whether all that the process has printed came before its peers hung up on it.
bool spoke_before_losing_a_peer(const event::Sighting& seen, Time since);

/// Sets the words and the kind of a failure that has its exit, tail and close order.
void assess(Cause& failure, const Bursts& output);

/// The kinds of evidence, from the strongest against a process to the strongest for it. A failure
/// counts as the first of them that it shows.
enum class Sign : std::uint8_t {
  kKilled,       ///< By SIGKILL, which no loss of a peer brings about.
  kCrashed,      ///< By another signal, with no sign of a loss before it.
  kOwnError,     ///< It says why it failed, with no sign of a loss before it.
  kClosedFirst,  ///< It hung up on peers that were well.
  kNothingKnown,
  kErrorAfterLoss,    ///< A peer hung up first, so its own error or crash may be an echo.
  kSoundsLikeVictim,  ///< It says that it lost a connection, and the kernel does not contradict it.
  kVictim,            ///< A peer hung up first, or it names a loss that only a peer can cause.
};

Sign sign_of(const Cause& failure);

inline bool points_elsewhere(Sign sign) { return sign >= Sign::kErrorAfterLoss; }

}  // namespace psrun

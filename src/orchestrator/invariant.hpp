#pragma once

#include <stdexcept>

namespace psrun {

/// psrun has found a fault in itself. The Launcher catches this, and ends the job with status 125.
struct BrokenInvariant : std::logic_error {
  using std::logic_error::logic_error;
};

/// For the few rules whose breach would cost data or run two attempts at once. It is checked in
/// every build, and stands before the action that would do the harm.
inline void invariant(bool holds, const char* rule) {
  if (!holds) throw BrokenInvariant(rule);
}

}  // namespace psrun

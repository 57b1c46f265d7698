#pragma once

#include <stdexcept>
#include <string>

namespace psrun::ps {

// The server has found a fault in itself. It is no Error, so no client gets it as an answer.
struct BrokenInvariant : std::logic_error {
  using std::logic_error::logic_error;
};

// For the few rules whose breach would lose or double an update. It is checked in every build.
inline void invariant(bool holds, const char* rule) {
  if (!holds)
    throw BrokenInvariant(std::string("has found a fault in itself; this rule was broken: ") +
                          rule);
}

}  // namespace psrun::ps

#pragma once

// A wrapper, such as `conda run` or `timeout`, is known by what it does: it runs the end of its own
// command line as another process.

#include "base/text.hpp"

namespace psrun {

/// Whether `inner` is what a process with the command line `outer` was told to run.
bool is_wrapped_in(const Strings& inner, const Strings& outer);

}  // namespace psrun

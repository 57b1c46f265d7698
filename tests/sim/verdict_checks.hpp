#pragma once

#include "sim/facts.hpp"

// Whether the job's verdict agrees with what really happened.
namespace psrun::sim {

void check_cause(Facts& seen, const Cause& cause);
void check_success(Facts& seen, const Outcome& outcome);

/// Each kind of scenario has an ending that it must come to.
void check_story(Facts& seen, const Outcome& outcome);

}  // namespace psrun::sim

#pragma once

#include "orchestrator/outcome.hpp"

namespace psrun {

/// Puts first the process that the others are most likely waiting for.
void rank_findings(std::vector<Finding>& findings);

/// Whether its stack is inside a library through which processes wait for each other.
bool waits_for_peers(const Finding& finding);

}  // namespace psrun

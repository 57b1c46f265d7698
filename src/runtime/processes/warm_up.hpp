#pragma once

#include "orchestrator/outcome.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/processes/standbys.hpp"
#include "spawner/signals.hpp"

namespace psrun {

/// Starts the standbys for the processes that this node expects to get, and waits for their
/// imports. It comes before the node joins, so that a running job need not wait for a newcomer's.
/// Gives a Cause if psrun is stopped meanwhile, and throws Error if an import fails.
std::optional<Cause> warm_up(const LaunchConfig& launch, const std::string& private_dir,
                             Standbys& standbys, SignalInbox& signals);

}  // namespace psrun

#pragma once

#include "runtime/event_loop.hpp"

namespace psrun {

/// Runs --on_end and waits for it, until its limit or a second stop request. Trouble is a warning.
void run_end_hook(const LaunchConfig& launch, LauncherResources& resources, const Ending& ending);

}  // namespace psrun

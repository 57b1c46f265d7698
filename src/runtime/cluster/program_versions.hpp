#pragma once

#include "orchestrator/protocol/messages.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// The scripts and Python interpreters in the roles' commands, as they are on this machine.
/// Compiled programs are left out, since hosts may rightly have builds of their own.
Programs survey_programs(const LaunchConfig& launch);

}  // namespace psrun

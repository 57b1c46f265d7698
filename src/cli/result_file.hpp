#pragma once

#include "runtime/launch_config.hpp"

namespace psrun {

/// result.json. It holds no environment value.
std::string format_result(const JobSpec& spec, const Ending& ending);

}  // namespace psrun

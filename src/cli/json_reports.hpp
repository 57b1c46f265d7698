#pragma once

#include "runtime/launch.hpp"

namespace psrun {

/// result.json. It holds no environment value.
std::string format_result(const JobSpec& spec, const Ending& ending);

/// The plan that --dry_run prints, as if every port were free.
std::string format_dry_run(const Launch& launch);

}  // namespace psrun

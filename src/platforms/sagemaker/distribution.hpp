// An Estimator's `distribution` and a ModelTrainer's `distributed`, as psrun's flags.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

/// Throws a usage error for a setting that psrun cannot follow.
void follow_distribution(const Config& config, const PlatformQuery& query, Platform& platform);

}  // namespace psrun::sagemaker

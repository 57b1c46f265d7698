// Amazon SageMaker training jobs.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::sagemaker {

bool present(const PlatformQuery& query);
Platform describe(const PlatformQuery& query);

}  // namespace psrun::sagemaker

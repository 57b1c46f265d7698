// What train takes from SageMaker's SM_* variables.
#pragma once

#include <string>

#include "train/options.hpp"

namespace psrun::train {

bool on_sagemaker();

// The name of one that the user has given the job, or empty.
std::string some_data_channel();

void use_sagemaker_defaults(Options& options);

// Whether the path lies in a ShardedByS3Key channel, of which each host gets a different part.
bool is_sharded(const std::string& path);

}  // namespace psrun::train

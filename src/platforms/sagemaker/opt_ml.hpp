// Shows a rehearsed host's tree as /opt/ml, in a mount namespace that only that host is in.
#pragma once

#include "base/text.hpp"

namespace psrun::sagemaker {

/// For this process and its descendants. Call it before any thread exists. Throws Error.
void mount_as_opt_ml(const std::string& tree);

/// Why that would fail here, or would hide one of the `needed` paths. Empty if it would not.
std::string obstacle_to_opt_ml(const Strings& needed);

}  // namespace psrun::sagemaker

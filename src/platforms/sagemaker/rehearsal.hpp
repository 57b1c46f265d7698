// --local_nodes with --platform sagemaker: plays SageMaker's part on this machine.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

/// Lays out a tree for each host, in a new folder. Throws Error.
Fanout rehearse(const PlatformQuery& query, const std::function<int()>& free_port);

/// What the first host would be told. Writes nothing.
Config imagine_first_host(const PlatformQuery& query);

std::map<std::string, std::string> rehearsal_addresses(const PlatformQuery& query);

}  // namespace psrun::sagemaker

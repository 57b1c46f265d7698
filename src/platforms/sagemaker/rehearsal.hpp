// --local_nodes with --platform sagemaker: plays SageMaker's part on this machine.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

/// Lays out a tree for each host, in a new folder. Throws Error.
Fanout rehearse(const PlatformQuery& query, const std::function<int()>& free_port);

/// In a node of a rehearsal, puts its tree where it was told to look. Throws Error.
void enter_rehearsed_host(const PlatformQuery& query);

/// What this node is told or, in a dry run, what the first would be. Writes nothing.
Config rehearsed_host(const PlatformQuery& query);

std::optional<Strings> fake_gpus(const PlatformQuery& query);

std::map<std::string, std::string> rehearsal_addresses(const PlatformQuery& query);

}  // namespace psrun::sagemaker

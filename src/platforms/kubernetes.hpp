// Kubernetes: the pods of an Indexed Job, behind a headless Service.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::kubernetes {

/// Pods are told their index but not their number, so it takes --nnodes to make one job of them.
bool present(const PlatformQuery& query);
Platform describe(const PlatformQuery& query);

/// The DNS name of pod 0, from this pod's own line in /etc/hosts. Empty if it has no subdomain.
std::string leader_name(const std::string& job, const std::string& pod,
                        std::string_view hosts_file);

}  // namespace psrun::kubernetes

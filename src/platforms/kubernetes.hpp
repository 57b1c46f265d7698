// Kubernetes: the pods of an Indexed Job, behind a headless Service.
#pragma once

#include "base/text.hpp"

namespace psrun::kubernetes {

/// The DNS name of pod 0, from this pod's own line in /etc/hosts. Empty if it has no subdomain.
std::string leader_name(const std::string& job, const std::string& pod,
                        std::string_view hosts_file);

}  // namespace psrun::kubernetes

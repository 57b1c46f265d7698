// --hostfile: this psrun starts a node on each of the listed hosts.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::ssh {

/// The flags that the host file stands for. Throws a usage error.
FlagValues cluster_flags(const PlatformQuery& query);

Fanout fanout(const PlatformQuery& query, const std::function<int()>& free_port);

}  // namespace psrun::ssh

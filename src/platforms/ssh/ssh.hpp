// --hostfile: this psrun starts a node on each of the listed hosts.
#pragma once

#include "platforms/platform.hpp"

namespace psrun::ssh {

/// For one of those nodes or, in a dry run, for the first. Throws a usage error.
Platform describe(const PlatformQuery& query);

Fanout fanout(const PlatformQuery& query, const std::function<int()>& free_port);

}  // namespace psrun::ssh

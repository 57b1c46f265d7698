// --local_nodes: several nodes on this machine, each on a loopback address of its own.
#pragma once

#include "platforms/platform.hpp"

namespace psrun {

/// 127.0.0.1, 127.0.0.2 and so on. Throws a usage error.
Strings local_addresses(const PlatformQuery& query);

/// The user's --control_port, or a free one.
std::string local_control_port(const PlatformQuery& query, const std::function<int()>& free_port);

/// A node that is this same program, on this machine.
FanoutNode local_node(const std::string& name, const Strings& arguments);

Fanout local_fanout(const PlatformQuery& query, const Strings& addresses,
                    const std::function<int()>& free_port);

}  // namespace psrun

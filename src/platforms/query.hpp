// What several platforms ask of the user's command.
#pragma once

#include "platforms/platform.hpp"

namespace psrun {

bool is_on(const PlatformQuery& query, const std::string& switch_name);

/// The first of the user's flags that says where the job's nodes are. Empty if there is none.
std::string flag_naming_hosts(const PlatformQuery& query);

/// Throws a usage error if the user says where the nodes are although `owner` decides that.
void refuse_host_flags(const PlatformQuery& query, std::string_view owner);

/// The user's command for one node of a fleet, without its first word. `added` overrides flags.
Strings node_arguments(const PlatformQuery& query, const FlagValues& added);

}  // namespace psrun

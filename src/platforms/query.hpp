// What several platforms ask of the user's command.
#pragma once

#include "platforms/platform.hpp"

namespace psrun {

/// Empty if there is none.
std::string program_on_path(const Environment& environment, const std::string& program);

/// The first of the user's flags that says where the job's nodes are. Empty if there is none.
std::string flag_naming_hosts(const PlatformQuery& query);

bool names_leader(const PlatformQuery& query);

/// Throws a usage error if the user says where the nodes are although `owner` decides that.
void refuse_host_flags(const PlatformQuery& query, std::string_view owner);

/// The user's command without its first word, and with `words` after its flags.
Strings arguments_with(const PlatformQuery& query, const Strings& words);

/// The same for one node of a fan-out. `added` overrides the user's flags.
Strings node_arguments(const PlatformQuery& query, const FlagValues& added);

}  // namespace psrun

// What several platforms ask of the user's command.
#pragma once

#include "platforms/platform.hpp"

namespace psrun {

/// Empty if there is none.
std::string program_on_path(const Environment& environment, const std::string& program);

/// The stdout of a program that is found on PATH. Empty if it cannot be run.
std::string output_of(const Strings& command);

/// --nnodes, also when it is written N:N.
std::optional<std::int64_t> nodes_asked_for(const PlatformQuery& query);

/// --nnodes, if it is a valid MIN:MAX.
std::optional<NodeRange> range_asked_for(const Settings& settings);

/// Whether the number of trainers was given, for the job or for each node.
bool counts_trainers(const Settings& settings);

/// For a container, whose stop request is a SIGTERM to its first process alone.
void warn_of_deaf_first_process(const PlatformQuery& query, std::string_view remedy);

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

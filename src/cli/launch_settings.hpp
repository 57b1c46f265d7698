#pragma once

// From settings to the job that they describe. Each of these throws a usage error.

#include "cli/job_file.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Adds the flags that variables stand for, and reads the range 1:1 as 1. It comes
/// before the platform, which goes by such flags, and throws nothing.
void complete_settings(const Environment& environment, Settings& settings);

/// Fills in `launch`, whose machine and platform are already known, and returns the warnings. A
/// program that cannot be run becomes its `trouble`.
Strings read_launch(Settings settings, const JobFile& file, const Strings& program,
                    LaunchConfig& launch);

/// Gives each role the words that start it. PROGRAM is for those that have no command yet.
void resolve_commands(const Settings& settings, const Strings& program, LaunchConfig& launch);

/// Places the roles, and finds the cluster that they run on. Commands are left as they were typed.
void read_roles(const Settings& settings, const JobFile& file, const Platform& platform,
                const Machine& machine, JobSpec& spec);

/// Makes the job elastic if --nnodes is a range. One of a single size is that size, if the job
/// cannot be resized.
void read_range(const Settings& settings, JobSpec& spec);

/// Hooks, the order of starts, and the flags that name one process.
void read_shape(const Settings& settings, const JobFile& file, JobSpec& spec);

/// Whether stdout and stderr are a terminal on which progress bars can be redrawn in place.
bool draws_rows(const Environment& environment);

/// The endpoints that a setting lists, as `host[:port]` with `,` or `;` between them.
std::vector<Endpoint> read_endpoints(const Settings& settings, const std::string& name);

/// Without a host list, the roles' explicit endpoints give the hosts.
void read_cluster(const Settings& settings, const std::vector<RoleSpec>& roles,
                  const Environment& environment, ClusterSpec& cluster);

}  // namespace psrun

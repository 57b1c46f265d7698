#pragma once

// From settings to the job that they describe. Each of these throws a usage error.

#include "cli/job_file.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Fills in `launch`, whose machine and platform are already known. A program that cannot be run
/// becomes its `trouble`.
void read_launch(Settings settings, const JobFile& file, const Strings& program,
                 LaunchConfig& launch);

/// From --secret_file or PSRUN_SECRET. Empty if there is neither.
std::string read_secret(const Settings& settings, const Environment& environment);

/// Places the roles, and finds the cluster that they run on. Commands are left as they were typed.
void read_roles(const Settings& settings, const JobFile& file, const Platform& platform,
                const Machine& machine, JobSpec& spec);

/// The endpoints that a setting lists, as `host[:port]` with `,` or `;` between them.
std::vector<Endpoint> read_endpoints(const Settings& settings, const std::string& name);

/// Without a host list, the roles' explicit endpoints give the hosts.
void read_cluster(const Settings& settings, const std::vector<RoleSpec>& roles,
                  const Environment& environment, ClusterSpec& cluster);

}  // namespace psrun

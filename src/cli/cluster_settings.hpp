#pragma once

#include "cli/settings.hpp"
#include "planner/job_spec.hpp"

namespace psrun {

/// The endpoints that a setting lists, as `host[:port]` with `,` or `;` between them.
std::vector<Endpoint> read_endpoints(const Settings& settings, const std::string& name);

/// Where the job runs. Without a host list, the roles' explicit endpoints give the hosts.
ClusterSpec read_cluster(const Settings& settings, const std::vector<RoleSpec>& roles,
                         const Environment& environment);

}  // namespace psrun

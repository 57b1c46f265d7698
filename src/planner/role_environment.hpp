#pragma once

#include <string>
#include <vector>

#include "planner/plan.hpp"

namespace psrun {

/// What the environment of one node's processes is made from.
struct AttemptContext {
  const JobSpec& spec;
  const Plan& plan;
  const Machine& machine;
  int rank = 0;
  std::string job_id;
  std::string log_dir;      ///< Absolute.
  std::string private_dir;  ///< Removed when the job ends.
  std::string health_address;
  int attempt = 0;
  std::string attempt_name;  ///< The same on all nodes, and never used again.
  std::uint64_t run = 0;     ///< The same on all nodes and in all attempts.

  AttemptContext with(const Plan& other, int rank_there) const {
    return {spec,        other,          machine, rank_there,   job_id, log_dir,
            private_dir, health_address, attempt, attempt_name, run};
  }
  std::span<const PlannedProcess> of_role(std::string_view role) const {
    return plan.of_role(spec, role);
  }
  const RoleSpec& role_of(const PlannedProcess& process) const { return spec.roles[process.role]; }
  int local_count(const PlannedProcess& process) const {
    return static_cast<int>(plan.roster[process.node].ports[process.role].size());
  }
};

// A role's environment is three layers, each overriding the one before. The first two are the same
// for all processes of a node, so that the long endpoint lists are built once.

/// psrun's own environment, less proxies, the secret, and anything that could change an identity.
Environment inherited_variables(const AttemptContext& context);
/// With those of the `platform` that the roles do not inherit.
Environment shared_variables(const AttemptContext& context, Environment platform = {});
Environment process_variables(const AttemptContext& context, const PlannedProcess& process,
                              int restart_count);

/// Where roles find the key by which servers know the job's processes. Empty if they need none.
std::string server_key_file(const AttemptContext& context);

/// Those of the machine's variables that name a proxy.
Strings proxy_variables(const Machine& machine);

/// Lets a process see only these devices.
void show_devices(const AttemptContext& context, const Strings& devices, Environment& variables);

/// The cores to pin the process to under `--bind cores`; otherwise none.
std::vector<int> cores_of(const AttemptContext& context, const PlannedProcess& process);

/// Throws a usage error if this node lacks the cores or GPUs that its processes need.
void check_devices(const JobSpec& spec, NodePosition node, const Machine& machine);

/// Turns `--gpus` entries into values of the device variable. Throws a usage error.
Strings select_gpus(const Strings& wanted, const Strings& available);

}  // namespace psrun

#pragma once

#include <span>
#include <string>
#include <vector>

#include "planner/placement.hpp"

namespace psrun {

/// A process's position in Plan::processes, which is the same on every node. It is no rank.
using ProcessId = int;

struct PlannedProcess {
  ProcessId id = 0;
  int role = 0;   ///< Position in JobSpec::roles.
  int index = 0;  ///< Job-wide, within the role.
  int node = 0;
  int local_index = 0;  ///< On its node, within the role.
  std::string name;     ///< "trainer.3"
  std::string log_name;
  Endpoint endpoint;
  std::optional<int> world_rank;  ///< See RoleSpec::in_world.
  int local_world_rank = 0;
};

/// Who runs where in one attempt. Every node derives the same plan from the job and the roster.
///
/// A resize in place changes no id and no name. It leaves a seat vacant, fills one, or adds one.
struct Plan {
  Roster roster;
  int founders = 0;  ///< The seats that the attempt began with.
  int version = 0;   ///< Counts the changes since.
  /// The founders' role by role, in index order. Then those of each later seat.
  std::vector<PlannedProcess> processes;
  std::vector<std::vector<ProcessId>> by_node;
  Endpoint meeting;
  int world_size = 0;
  std::vector<int> local_world_sizes;  ///< By node.

  /// The founders' processes of a role; none if the job lacks it.
  std::span<const PlannedProcess> of_role(const JobSpec& spec, std::string_view role) const;

  bool has(ProcessId id) const { return id >= 0 && id < std::ssize(processes); }
  bool is_vacant(const PlannedProcess& process) const { return roster[process.node].is_vacant; }
  std::string log_of(const PlannedProcess& process) const {
    return cat(roster[process.node].log_dir, "/", process.log_name);
  }

  /// Null if no process has that name.
  const PlannedProcess* find(std::string_view name) const;
};

/// Every offer in the roster must fit the job.
Plan make_plan(const JobSpec& spec, Roster roster);
Plan make_plan(const JobSpec& spec, Roster roster, int founders, int version);

/// The plan that a new attempt would have on the nodes that are there now, the oldest first, and
/// the rank that the node in seat `rank` would have. Its processes keep their names.
std::pair<Plan, int> present_plan(const JobSpec& spec, const Plan& plan, int rank = 0);

/// Its role's command, with what belongs to this process alone.
Strings command_of(const RoleSpec& role, const PlannedProcess& process);

/// "host:port,host:port".
std::string endpoint_list(std::span<const PlannedProcess> processes);

}  // namespace psrun

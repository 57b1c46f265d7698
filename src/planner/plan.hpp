#pragma once

#include <span>
#include <string>
#include <vector>

#include "planner/placement.hpp"

namespace psrun {

/// A process's position in Plan::processes, which is the same on every node.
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
};

/// Who runs where. Every node derives the same plan from the job and the roster.
struct Plan {
  Roster roster;
  std::vector<PlannedProcess> processes;  ///< Role by role, in index order.
  std::vector<std::vector<ProcessId>> by_node;
  Endpoint meeting;

  /// The processes of a role; none if the job lacks it.
  std::span<const PlannedProcess> of_role(const JobSpec& spec, std::string_view role) const;

  /// Null if no process has that name.
  const PlannedProcess* find(std::string_view name) const;
};

/// Every offer in the roster must fit the job.
Plan make_plan(const JobSpec& spec, Roster roster);

/// "host:port,host:port".
std::string endpoint_list(std::span<const PlannedProcess> processes);

}  // namespace psrun

#pragma once

#include <string_view>

#include "planner/role_environment.hpp"

namespace psrun {

/// Says which roles exist, what each is told, and whose success ends the job.
struct Framework {
  std::string_view name;
  bool has_servers_by_default = true;
  bool needs_meeting_port = false;
  bool speaks_pmi = false;

  /// Inherited variables that would change a role's identity.
  Strings cleared;

  /// A role of which a job cannot have two.
  std::string_view lone_role;

  /// Adds roles to the servers and trainers, and sets how each ends.
  void (*shape)(JobSpec&) = [](JobSpec&) {};

  /// Why a trainer cannot be restarted alone; empty if it can.
  std::string (*why_no_lone_restart)(const JobSpec&, const Environment&) = nullptr;

  void (*add_shared_variables)(const AttemptContext&, Environment&) = [](const AttemptContext&,
                                                                         Environment&) {};
  void (*add_process_variables)(const AttemptContext&, const PlannedProcess&,
                                Environment&) = nullptr;
};

/// Throws a usage error for an unknown name.
const Framework& find_framework(std::string_view name);

Framework paddle_framework();
Framework tensorflow_framework();
Framework torch_framework();
Framework dmlc_framework();
Framework mpi_framework();

/// Whether the job was asked to have any process of that role.
bool wants_role(const JobSpec& spec, std::string_view role);

/// One process, on the first node that carries `beside`.
RoleSpec single_role(std::string_view name, const JobSpec& spec, const RoleSpec& beside);

/// Sets a variable that the user has not set.
void set_default(const AttemptContext& context, Environment& variables, const std::string& name,
                 const std::string& value);

}  // namespace psrun

#pragma once

#include <string_view>

#include "planner/flag.hpp"
#include "planner/role_environment.hpp"

namespace psrun {

/// A remedy for a failure whose output holds the sign.
struct Advice {
  std::string_view sign;
  std::string_view remedy;
};

/// A helper process that a node starts before its ranks, and ends after them.
struct SidecarSpec {
  std::string name;
  Strings command;        ///< Empty: none is needed.
  Environment otherwise;  ///< For the ranks, if they have to do without it.
  bool tidies_up = false;
  Environment variables;    ///< Its own.
  std::string python_path;  ///< Goes before the ranks' PYTHONPATH.
  Strings preload;          ///< What it imports, if it should have a standby.
};

/// A job that is about to start, for a last look. Its roles' commands are resolved.
struct Review {
  const Settings& settings;
  const JobSpec& spec;
  const Machine& machine;
  bool chosen = false;  ///< Whether the framework that looks is the job's.

  /// The beginning of a file; empty if it is none.
  std::function<std::string(const std::string& path)> head_of = [](auto&) { return ""; };
  std::string sidecars;  ///< The folder of the programs of src/sidecars.
};

/// Says which flags and roles exist, what each role is told, and whose success ends the job.
struct Framework {
  std::string name;
  std::vector<Flag> flags;
  std::vector<ForeignFlags> refused_flags;  ///< Those of its own launcher.
  std::vector<RoleSpec> roles;              ///< Beyond servers and trainers.
  Environment role_aliases;
  std::vector<Advice> advice;
  std::pair<int, int> reserved_ports;  ///< The first and last of those that it binds unasked.
  bool has_servers_by_default = true;
  bool needs_meeting_port = false;
  bool needs_bootstrap = false;  ///< Each rank finds the others through psrun, on descriptor 3.
  bool drops_proxy = false;      ///< Its own launcher does too, so nobody is surprised.

  /// Inherited variables that would change a role's identity.
  Strings cleared;

  /// A role of which a job cannot have two.
  std::string_view lone_role;

  /// A variable that chooses it if the user names none. Empty if there is no such variable.
  std::string (*chosen_by)(const Environment&) = [](auto&) { return std::string(); };

  /// Adds the flags that its launcher takes from variables. Runs before the platform is looked
  /// for, and again after.
  void (*read_variables)(const Environment&, Settings&) = [](auto&, auto&) {};

  /// Runs before the cluster is read. It may add roles, and say its flags in psrun's own.
  void (*read_flags)(Settings&, const Machine&, JobSpec&) = [](auto&, auto&, auto&) {};

  /// Adds roles beside the placed servers and trainers, and sets how each ends.
  void (*shape)(JobSpec&) = [](JobSpec&) {};

  /// Throws a usage error if it cannot run the finished roles.
  void (*check)(const JobSpec&) = [](const JobSpec&) {};

  /// Asked of every framework, since a job may have been meant for one that was not chosen.
  /// It throws a usage error if that is all but sure.
  Strings (*warnings)(const Review&) = [](const Review&) { return Strings(); };

  /// Why a trainer cannot be restarted alone; empty if it can.
  std::string (*why_no_lone_restart)(const JobSpec&, const Environment&) = nullptr;

  void (*add_shared_variables)(const AttemptContext&, Environment&) = [](const AttemptContext&,
                                                                         Environment&) {};
  void (*add_process_variables)(const AttemptContext&, const PlannedProcess&,
                                Environment&) = nullptr;

  /// `folder` holds the programs of src/sidecars.
  SidecarSpec (*sidecar)(const AttemptContext&, const std::string& folder) = nullptr;

  /// How the names begin of what this attempt's processes leave in /dev/shm if they are killed.
  Strings (*shared_memory)(const AttemptContext&) = [](const AttemptContext&) { return Strings(); };
};

const std::vector<Framework>& frameworks();
Strings framework_names();

/// Throws a usage error for an unknown name.
const Framework& find_framework(std::string_view name);

/// Whether the job was asked to have any process of that role.
bool wants_role(const JobSpec& spec, std::string_view role);

/// Whether it has servers that belong to the framework, which psrun's own do not.
bool has_framework_servers(const JobSpec& spec);

/// One process, on the first node that carries `beside`.
RoleSpec single_role(std::string_view name, const JobSpec& spec, const RoleSpec& beside);

/// Sets a variable that the user has not set.
void set_default(const AttemptContext& context, Environment& variables, const std::string& name,
                 const std::string& value);

/// How the libraries of collectives are told to use an interface. They would otherwise take the
/// address of the host's name, which is often loopback.
Environment interface_variables(const Machine& machine, const std::string& interface);

/// Names the advertised interface in each of those with the prefix that the user has not set.
void name_interface(const AttemptContext& context, Environment& variables,
                    std::string_view prefix = "");

/// Lets each node say how many trainers it carries, unless the count is for the whole job.
void let_nodes_differ(JobSpec& spec);

}  // namespace psrun

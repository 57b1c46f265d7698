#include "planner/job_spec.hpp"

#include <algorithm>

namespace psrun {
namespace {

std::string describe_placement(const RoleSpec& role) {
  Strings pieces;
  for (const Endpoint& endpoint : role.endpoints) pieces.push_back(endpoint.text());
  if (!pieces.empty()) return join(pieces, ",");

  for (const int rank : role.nodes) pieces.push_back(cat(rank));
  const std::string where = pieces.empty() ? "" : " on nodes " + join(pieces, ",");
  switch (role.count.per) {
    case Count::Per::kJob: return cat(role.count.number, where);
    case Count::Per::kNode: return cat(role.count.number, " a node", where);
    case Count::Per::kGpu: return "one a GPU" + where;
    case Count::Per::kCpu: return "one a core" + where;
  }
  return "";
}

}  // namespace

const RoleSpec* JobSpec::find_role(std::string_view name) const {
  const auto found = std::ranges::find(roles, name, &RoleSpec::name);
  return found == roles.end() ? nullptr : &*found;
}

RoleSpec* JobSpec::find_role(std::string_view name) {
  return const_cast<RoleSpec*>(std::as_const(*this).find_role(name));
}

RoleSpec make_role(std::string_view name) {
  RoleSpec role{.name = cat(name), .log_stem = cat(name, "log"), .training_role = upper(name)};
  role.serves = has({"pserver", "scheduler", "heter_trainer", "coordinator"}, name);
  role.awaited = name == kTrainerRole || name == "chief";
  if (name == kServerRole) role.log_stem = "serverlog";
  if (name == kTrainerRole) role.log_stem = "workerlog";
  if (name == "heter_trainer") role.log_stem = "heterlog";
  if (name == "coordinator") role.log_stem = "coordinator";
  if (name == "chief") role.training_role = "TRAINER";
  return role;
}

JobDescription describe_job(const JobSpec& spec) {
  JobDescription description = {
      {"the framework", spec.framework},
      {"the number of nodes", cat(spec.cluster.node_count)},
      {"the host list", join(spec.cluster.hosts, ",")},
      {"--node_timeout", format_duration(spec.timeouts.node)},
      {"--max_restart", cat(spec.recovery.max_restarts)},
      {"--restart", spec.recovery.trainer_only ? "trainer" : "job"},
      {"the framework's port", spec.meeting_port ? cat(*spec.meeting_port) : ""},
  };
  Strings roles;
  for (const RoleSpec& role : spec.roles) {
    roles.push_back(role.name + (role.awaited ? " (awaited)" : ""));
    description.emplace_back(cat("the ", role.name, " count"), describe_placement(role));
  }
  description.emplace_back("the roles", join(roles, ", "));
  return description;
}

}  // namespace psrun

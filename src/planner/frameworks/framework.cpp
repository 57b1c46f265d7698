#include "planner/frameworks/framework.hpp"

#include "base/error.hpp"

namespace psrun {

Framework paddle_framework(), tensorflow_framework(), torch_framework(), dmlc_framework(),
    mpi_framework();

const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> all = {paddle_framework(), tensorflow_framework(),
                                             torch_framework(), dmlc_framework(), mpi_framework()};
  return all;
}

const Framework& default_framework() { return frameworks().front(); }

Strings framework_names() {
  Strings names;
  for (const Framework& framework : frameworks()) names.push_back(framework.name);
  return names;
}

const Framework& find_framework(std::string_view name) {
  for (const Framework& framework : frameworks()) {
    if (framework.name == lower(name)) return framework;
  }
  throw usage_error(cat("unknown framework '", printable(name, 80), "'; psrun knows ",
                        join(framework_names(), ", "), ".",
                        suggestion(lower(name), framework_names())));
}

bool wants_role(const JobSpec& spec, std::string_view role) {
  const RoleSpec* found = spec.find_role(role);
  return found != nullptr && (found->count.number > 0 || !found->endpoints.empty());
}

bool has_framework_servers(const JobSpec& spec) {
  return wants_role(spec, kServerRole) && !spec.builtin_servers;
}

RoleSpec single_role(std::string_view name, const JobSpec& spec, const RoleSpec& beside) {
  RoleSpec role = make_role(name);
  if (!beside.endpoints.empty()) {
    role.nodes = {rank_of(spec, beside.endpoints.front())};
  } else if (!beside.nodes.empty()) {
    role.nodes = {beside.nodes.front()};
  }
  return role;
}

void set_default(const AttemptContext& context, Environment& variables, const std::string& name,
                 const std::string& value) {
  if (!context.machine.environment.contains(name)) variables.emplace(name, value);
}

Environment interface_variables(const Machine& machine, const std::string& interface) {
  Environment variables = {{"GLOO_SOCKET_IFNAME", interface}, {"TP_SOCKET_IFNAME", interface}};
  // The variable would beat the site's file. Without `=`, eth1 stands for eth10 too.
  if (!machine.nccl_file_names_interface) variables["NCCL_SOCKET_IFNAME"] = "=" + interface;
  return variables;
}

void name_interface(const AttemptContext& context, Environment& variables,
                    std::string_view prefix) {
  const bool matters = context.plan.roster.size() > 1 || !context.spec.cluster.interface.empty();
  if (!matters || context.machine.interface.empty()) return;
  for (const auto& [name, value] :
       interface_variables(context.machine, context.machine.interface)) {
    if (name.starts_with(prefix)) set_default(context, variables, name, value);
  }
}

void let_nodes_differ(JobSpec& spec) {
  Count& count = spec.find_role(kTrainerRole)->count;
  count.set_by_each_node = count.per != Count::Per::kJob;
}

}  // namespace psrun

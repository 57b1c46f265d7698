#include "planner/frameworks/framework.hpp"

#include "base/error.hpp"

namespace psrun {

const Framework& find_framework(std::string_view name) {
  static const Framework frameworks[] = {
      paddle_framework(), tensorflow_framework(), torch_framework(),
      dmlc_framework(),   mpi_framework(),
  };
  for (const Framework& framework : frameworks) {
    if (framework.name == name) return framework;
  }
  Strings names;
  for (const Framework& framework : frameworks) {
    if (framework.name == lower(name)) return framework;
    names.emplace_back(framework.name);
  }
  throw usage_error(cat("unknown framework '", printable(name, 80), "'; psrun knows ",
                        join(names, ", "), ".", suggestion(lower(name), names)));
}

bool wants_role(const JobSpec& spec, std::string_view role) {
  const RoleSpec* found = spec.find_role(role);
  return found != nullptr && (found->count.number > 0 || !found->endpoints.empty());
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

}  // namespace psrun

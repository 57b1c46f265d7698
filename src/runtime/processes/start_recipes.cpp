#include "runtime/processes/start_recipes.hpp"

#include <algorithm>

namespace psrun {

StartRecipes::StartRecipes(const LaunchConfig& launch, const AttemptContext& context,
                           const Plan& latest)
    : launch_(launch),
      present_(latest.version > 0 ? std::optional(present_plan(launch.spec, latest, context.rank))
                                  : std::nullopt),
      context_(present_ ? context.with(present_->first, present_->second) : context) {
  Environment variables = shared_variables(
      context_, launch.platform.variables(context_.plan, context_.rank, context.machine));
  variables.merge(inherited_variables(context));
  environment_.share(variables, context.private_dir);
  if (const auto describe = launch.spec.framework->sidecar)
    sidecar_ = describe(context_, bundled_folder() + "/sidecars");
}

Recipe StartRecipes::of(const PlannedProcess& planned, int restart_count,
                        const Environment& from_sidecar) {
  const JobSpec& spec = launch_.spec;
  const auto& all = context_.plan.processes;
  const PlannedProcess& process =
      present_ ? *std::ranges::find(all, planned.name, &PlannedProcess::name) : planned;
  Environment own = process_variables(context_, process, restart_count);
  for (const auto& [name, value] : from_sidecar) {
    if (!spec.variables.contains(name)) own.emplace(name, value);
  }
  if (process.world_rank && !sidecar_.python_path.empty()) {
    const std::string name = "PYTHONPATH";
    const std::string inherited = value_or(context_.machine.environment, name);
    const std::string rest = value_or(own, name, value_or(spec.variables, name, inherited));
    own[name] = cat(sidecar_.python_path, rest.empty() ? "" : ":", rest);
  }
  const RoleSpec& role = context_.role_of(process);
  command_ = command_of(role, process);
  if (role.found_late) command_ = resolve_command(command_, launch_.search);
  return {{cat(role.name, " ", process.local_index), role.can_preload() ? spec.preload : Strings()},
          {.command = command_,
           .environment = environment_.with(own, process.name),
           .cores = cores_of(context_, process)}};
}

Recipe StartRecipes::of_sidecar() {
  Environment own = sidecar_.variables;
  const Environment& trainers = launch_.spec.find_role(kTrainerRole)->variables;
  own.insert(trainers.begin(), trainers.end());
  return {{sidecar_.name, sidecar_.preload},
          {.command = sidecar_.command, .environment = environment_.with(own, "sidecar")}};
}

}  // namespace psrun

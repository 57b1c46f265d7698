#include "runtime/processes/warm_up.hpp"

#include <algorithm>

#include "logging/messages.hpp"
#include "runtime/cluster/joining.hpp"
#include "runtime/private_folder.hpp"
#include "runtime/processes/start_recipes.hpp"

namespace psrun {
namespace {

std::optional<Cause> await_imports(const JobSpec& spec, Standbys& standbys, SignalInbox& signals) {
  const Duration limit = std::min(spec.timeouts.join, spec.timeouts.job);
  for (const Time give_up_at = after(monotonic_now(), limit); !standbys.await_imports();) {
    if (auto cause = interruption(signals)) return cause;
    if (monotonic_now() >= give_up_at) {
      throw Error(kExitTimedOut,
                  cat("--preload: the imports have not ended after ", format_duration(limit),
                      "; a module must not wait for the job"));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Cause> warm_up(const LaunchConfig& launch, const std::string& private_dir,
                             Standbys& standbys, SignalInbox& signals) {
  const JobSpec& spec = launch.spec;
  const Plan plan = make_plan(spec, imagine_roster(spec, launch.machine));
  const AttemptContext context{spec,           plan,
                               launch.machine, spec.cluster.rank.value_or(0),
                               spec.job_id,    absolute_path(spec.output.log_dir),
                               private_dir,    health_address_in(private_dir)};
  StartRecipes recipes(launch, context, plan);
  {
    // A Python that did not load the hook would run the script itself, out of turn.
    Standbys trials(spec);
    for (const RoleSpec& role : spec.roles) {
      if (!role.can_preload() || context.of_role(role.name).empty()) continue;
      const Strings nothing = {role.command.front(), "-c", ""};
      trials.add(
          {role.name},
          {.command = nothing,
           .environment = recipes.of(context.of_role(role.name).front(), 0).request.environment});
    }
    if (auto cause = await_imports(spec, trials, signals)) return cause;
  }
  if (spec.roles.back().sets_up) return std::nullopt;  // It may yet have to install the modules.
  log::info("importing " + join(spec.preload, ", "));
  const auto add = [&](const Recipe& recipe) {
    if (!recipe.slot.modules.empty()) standbys.add(recipe.slot, recipe.request);
  };
  for (const ProcessId id : plan.by_node[context.rank]) add(recipes.of(plan.processes[id], 0));
  if (!recipes.sidecar().preload.empty()) add(recipes.of_sidecar());
  return await_imports(spec, standbys, signals);
}

}  // namespace psrun

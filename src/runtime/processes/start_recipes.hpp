#pragma once

#include "planner/frameworks/framework.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/processes/environment_block.hpp"
#include "runtime/processes/standbys.hpp"

namespace psrun {

/// How a process is started, but for its descriptors.
struct Recipe {
  Standbys::Slot slot;
  SpawnRequest request;  ///< Valid until the next recipe is asked for.
};

/// Works out the recipes of this node's processes in one attempt.
class StartRecipes {
 public:
  /// The context must outlive it. After a resize in place, processes are told of the nodes that
  /// the `latest` plan has. Throws Error.
  StartRecipes(const LaunchConfig& launch, const AttemptContext& context, const Plan& latest);

  Recipe of(const PlannedProcess& planned, int restart_count, const Environment& from_sidecar = {});

  const SidecarSpec& sidecar() const { return sidecar_; }
  Recipe of_sidecar();

 private:
  const LaunchConfig& launch_;
  const std::optional<std::pair<Plan, int>> present_;
  const AttemptContext context_;
  SidecarSpec sidecar_;
  EnvironmentBlock environment_;
  Strings command_;
};

}  // namespace psrun

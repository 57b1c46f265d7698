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
  /// The context must outlive it. Throws Error.
  StartRecipes(const LaunchConfig& launch, const AttemptContext& context);

  Recipe of(const PlannedProcess& process, int restart_count, const Environment& from_sidecar = {});

  const SidecarSpec& sidecar() const { return sidecar_; }
  Recipe of_sidecar();

 private:
  const LaunchConfig& launch_;
  const AttemptContext& context_;
  SidecarSpec sidecar_;
  EnvironmentBlock environment_;
  Strings command_;
};

}  // namespace psrun

#pragma once

// torchrun's flags, and the variables that stand for them. Each is followed or refused by name.

#include "planner/frameworks/framework.hpp"

namespace psrun::torchrun {

/// Beyond those that are other names for psrun's own.
std::vector<Flag> flags();
std::vector<ForeignFlags> refused_flags();

// See Framework.
std::string choosing_variable(const Environment& environment);
void read_variables(const Environment& environment, Settings& settings);
void read_flags(Settings& settings, const Machine& machine, JobSpec& spec);
Strings warnings(const Review& job);

}  // namespace psrun::torchrun

#pragma once

#include <psrun/identity.hpp>

#include "train/options.hpp"

namespace psrun::train {

// A trainer's whole life. Returns its exit status.
int run_trainer(const Options& options, const Identity& self);

}  // namespace psrun::train

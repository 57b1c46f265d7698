#pragma once

#include <optional>

#include <psrun/identity.hpp>

#include "train/dataset.hpp"
#include "train/options.hpp"

namespace psrun::train {

// What one trainer learns from and scores, all checked.
struct Inputs {
  Inputs(const Options& options, const Identity& self);

  Dataset train;
  std::optional<Dataset> test;  // Trainer 0 has it, or each host's first if the hosts' rows differ.
  bool test_per_host = false;
  std::string test_path;
  std::string predictions;
};

}  // namespace psrun::train

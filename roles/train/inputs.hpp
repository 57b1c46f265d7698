#pragma once

#include <optional>

#include <psrun/identity.hpp>

#include "train/checkpoint/storage.hpp"
#include "train/data/dataset.hpp"
#include "train/options.hpp"

namespace psrun::train {

inline const std::string kNothingToScore =
    " has no labelled row with a weight above 0; name the label with --label";

// What one trainer learns from and scores, all checked.
struct Inputs {
  // Only trainer 0 has a storage.
  Inputs(const Options& options, const Identity& self, Storage* storage);

  // Prints how the columns were understood, and any doubts.
  void describe() const;

  Dataset train;
  std::optional<Dataset> test;  // Trainer 0 has it, or each host's first if the hosts' rows differ.
  bool test_per_host = false;
  std::string test_path;
  std::string predictions;
};

}  // namespace psrun::train

#pragma once

#include <map>
#include <optional>

#include "base/text.hpp"

namespace psrun {

/// What the samples of one trainer's main thread have shown.
struct Sampled {
  std::string name;
  std::map<std::string, int> activities;  ///< As spawner/activity.hpp names them.
  std::map<std::string, int> places;      ///< The innermost line of the user's own Python.
  int stacks = 0;
  int stacks_in_collective = 0;
  int stacks_in_loader = 0;

  /// Takes py-spy's raw format: "outer (file:line);inner (file:line) COUNT".
  void add_stacks(std::string_view text);

  int samples() const;
  double share_of(const std::string& activity) const;
  /// How much of its time it waits for other processes.
  double waiting() const;
};

/// Trainers that wait for each other take equally long for a step, so the slow one is the one that
/// does not wait. Null unless it waits clearly less than most others.
const Sampled* find_slowest(const std::vector<Sampled>& trainers);

}  // namespace psrun

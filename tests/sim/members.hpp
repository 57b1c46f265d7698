#pragma once

#include "sim/stage.hpp"

namespace psrun::sim {

/// What simulated trainers and servers do about the view, and the rules that views must keep.
/// Trainers declare that they survive and take up each epoch, and primaries copy their slots.
class Members {
 public:
  explicit Members(Stage& stage) : stage_(stage) {}

  void prepared(int host) { views_.erase(host); }
  void started(int host, const action::Spawn& request);
  Answer act(int host, const action::WriteView& request);

 private:
  using Life = std::pair<ProcessId, int>;

  void check(int host, const View& view);
  void take_up(int host, const Life& life);
  void copy(int host, const View& view, int slot);
  void say(int host, const Life& life, Duration wait, RoleMessage message);

  Stage& stage_;
  std::map<int, std::shared_ptr<const View>> views_;  ///< By host.
  int attempt_ = -1;                                  ///< The rest is about that one.
  std::map<int, std::vector<Slot>> slots_of_version_;
  std::map<std::pair<int, int>, ProcessId> primaries_;  ///< By slot and term.
  std::map<int, std::set<Life>> copies_;                ///< By slot.
};

}  // namespace psrun::sim

#pragma once

#include <set>

#include "ps/replication/host_actions.hpp"
#include "ps_sim/world.hpp"

namespace psrun::ps::sim {

// Stands in for psrun's leader: it says which servers hold each slot. It keeps the leader's rules,
// but moves slots and primaries at random, far more often than the leader would.
class Placer {
 public:
  Placer(Dice& dice, uint32_t servers, uint32_t slots, uint32_t copies)
      : dice_(dice), copies_(copies) {
    for (uint32_t server = 0; server < servers; ++server) placement_.servers[server] = {};
    for (uint32_t slot = 0; slot < slots; ++slot) {
      SlotPlace& place = placement_.slots.emplace_back();
      for (uint32_t copy = 0; copy < copies; ++copy)
        place.holders.push_back((slot + copy) % servers);
    }
  }

  const Placement& placement() const { return placement_; }

  // Its next life, if any, has that number. Says whether it had the last copy of some slot.
  bool drop(uint32_t server, int32_t next_life);
  void take(const Copied& copied);
  void stir();

 private:
  void repair();
  void begin_copy(SlotPlace& place);

  Dice& dice_;
  const uint32_t copies_;
  Placement placement_;
  std::set<uint32_t> gone_;
};

}  // namespace psrun::ps::sim

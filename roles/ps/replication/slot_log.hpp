#pragma once

#include <deque>

#include "ps/core/server_core.hpp"
#include "ps/replication/host_actions.hpp"

namespace psrun::ps {

// One copy of a slot: a core, and the latest of the entries that it has applied. A core has no
// clock and no chance, so copies that apply the same entries have the same rows, sessions and
// barriers.
class SlotLog {
 public:
  // Its journal goes to `out`.
  SlotLog(const HostSetup& setup, uint32_t slot, HostActions& out);

  // For a new copy, in place of the entries up to `position`.
  void install(uint64_t position, Bytes state, LocalTables tables);

  // Both give the core's other actions, which only the primary carries out.
  ServerActions append(PeerMessage entry);
  ServerActions step_unlogged(ServerEvent event);

  // The primary has these from its disk, so it needs no kLoaded entries.
  void hold_loaded(LocalTables tables);

  uint64_t position() const { return first_ - 1 + entries_.size(); }
  uint64_t first() const { return first_; }
  const PeerMessage& at(uint64_t position) const { return entries_.at(position - first_); }
  void forget_up_to(uint64_t position);

  ServerCore& core() { return core_; }
  const ServerCore& core() const { return core_; }

 private:
  std::optional<ServerEvent> event_for(const PeerMessage& entry);
  void remember(Remember batch);

  const HostSetup& setup_;
  const Seat seat_;
  HostActions& out_;
  ServerCore core_;
  std::deque<PeerMessage> entries_;
  uint64_t first_ = 1;
  LocalTables loaded_;
  bool has_loaded_ = false;
};

}  // namespace psrun::ps

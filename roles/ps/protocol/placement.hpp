// Which servers hold which rows, as psrun tells the processes.
//
// A slot is a share of every table. Each has a ServerCore of its own, which takes itself for the
// server with the slot's number, and so do clients and saves. Only replication/ and the connections
// know that a process may hold several slots, and a slot have several copies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace psrun::ps {

struct ServerAddress {
  int32_t life = 0;
  std::string endpoint;
  bool is_local = false;
};

struct SlotPlace {
  uint32_t term = 0;  // Goes up with each new primary.
  uint32_t join = 0;  // Numbers the copies that are made for a joining server.
  std::optional<uint32_t> joining;
  bool awaits_home = false;  // Its saves are on the disk of a server that it is moving back to.
  std::vector<uint32_t> holders;  // They have every acknowledged update.

  uint32_t primary() const { return holders.front(); }
  bool is_held_by(uint32_t server) const { return std::ranges::count(holders, server) > 0; }
  bool involves(uint32_t server) const { return is_held_by(server) || joining == server; }
};

struct Placement {
  // For a job whose rows never move: each server has the slot with its own number.
  static Placement fixed(const std::vector<std::string>& endpoints) {
    Placement placement;
    for (uint32_t i = 0; i < endpoints.size(); ++i) {
      placement.servers[i] = {.endpoint = endpoints[i]};
      placement.slots.push_back({.holders = {i}});
    }
    return placement;
  }

  std::map<uint32_t, ServerAddress> servers;
  std::vector<SlotPlace> slots;
};

}  // namespace psrun::ps

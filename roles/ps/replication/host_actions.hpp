// What happens to a Host, and what it asks its driver to do.
#pragma once

#include "ps/core/server_actions.hpp"
#include "ps/protocol/peer_messages.hpp"
#include "ps/protocol/placement.hpp"

namespace psrun::ps {

struct DiskDone {
  uint32_t slot;
  DiskResult result;
};
// Comes ten times a second, if slots move.
struct Tick {};

// A Departure is a trainer's.
using HostEvent = std::variant<Placement, Requested, PeerMessage, Departure, DiskDone, Tick>;

// Each slot has a journal of its own.
struct RememberFor {
  uint32_t slot;
  Remember batch;
};
struct SendToPeer {
  uint32_t server;
  ServerAddress address;
  PeerMessage message;
};
// For psrun: the joining server has the slot, and may become a holder.
struct Copied {
  uint32_t slot;
  uint32_t join;
};

// A DiskWork's seat says which slot it is for. Other slots go on while it is done.
using HostAction = std::variant<RememberFor, Reply, DiskWork, Say, Fail, SendToPeer, Copied>;
using HostActions = std::vector<HostAction>;

struct HostSetup {
  JobShape job;
  uint32_t server = 0;
  int32_t life = 0;
  bool is_founder = true;   // It began with the attempt, when all slots were empty.
  bool comes_back = false;  // psrun would give it another life, so its journals go to the disk.
  size_t threads = 1;
  std::map<uint32_t, std::string> journals;  // What its last life has left, by slot.
};

}  // namespace psrun::ps

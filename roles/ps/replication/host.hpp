#pragma once

#include "ps/replication/channel.hpp"
#include "ps/replication/replica.hpp"

namespace psrun::ps {

// Every decision of one server process, for all the slots that it has a part in. It has no clock,
// socket or file: the transport and the simulator both give it events, and carry out its actions in
// their order.
class Host {
 public:
  explicit Host(HostSetup setup) : setup_(std::move(setup)) {}

  // Throws BrokenInvariant, and then nothing of that step has been acknowledged.
  HostActions step(HostEvent event);

  // Of the slots whose primary it is.
  std::vector<const ServerCore*> led_cores() const;
  // Null if it has no copy.
  const ServerCore* core(uint32_t slot) const;

 private:
  using Peer = std::pair<uint32_t, int32_t>;  // A server, and its life.

  void on(Placement& placement);
  void on(Requested& event);
  void on(PeerMessage& message);
  void on(const Departure& departure);
  void on(DiskDone& event) { replica(event.slot).take(std::move(event.result)); }
  void on(Tick& event);

  Replica& replica(uint32_t slot);
  void post(const Peer& peer, PeerMessage message);
  void address_replies();

  const HostSetup setup_;
  HostActions out_;
  Placement placement_;
  Replica::Departures departures_;
  std::map<uint32_t, Replica> replicas_;
  std::map<Peer, Channel> channels_;
};

}  // namespace psrun::ps

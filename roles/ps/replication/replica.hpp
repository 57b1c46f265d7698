#pragma once

#include <list>

#include "ps/replication/primary.hpp"

namespace psrun::ps {

// What one server does for one slot: it is the primary, a backup, is joining, or has no part.
class Replica {
 public:
  using Input = std::variant<SlotPlace, Requested, PeerMessage, Departure>;
  using Departures = std::map<uint32_t, Departure>;  // The latest of each trainer.

  Replica(const HostSetup& setup, uint32_t slot, const Departures& departures, HostActions& out,
          Primary::Send send);

  // What cannot be acted on yet waits, as when its sender has a newer placement than this server.
  void take(Input input);
  void take(DiskResult result);
  void tick();

  // Null unless this server is the primary.
  const ServerCore* led_core() const { return primary_ ? &log_->core() : nullptr; }
  // Null if it has no copy.
  const ServerCore* core() const { return log_ ? &log_->core() : nullptr; }

 private:
  bool can_take(const Input& input) const;
  void work_off();
  void on(SlotPlace& place);
  void on(Requested& event);
  void on(PeerMessage& message);
  void on(const Departure& departure);

  void begin_term();
  void hear_primary(PeerMessage message);
  void send(uint32_t server, PeerMessage message);
  void acknowledge();
  void drop_copy();

  const HostSetup& setup_;
  const uint32_t slot_;
  const Departures& departures_;
  HostActions& out_;
  const Primary::Send send_;
  std::list<Input> waiting_;
  std::optional<SlotPlace> place_;
  std::optional<SlotLog> log_;
  std::optional<Primary> primary_;
  LocalTables arriving_tables_;
  std::string arriving_state_;
};

}  // namespace psrun::ps

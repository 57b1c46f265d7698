#include "ps/replication/host.hpp"

#include <set>
#include <utility>

namespace psrun::ps {

HostActions Host::step(HostEvent event) {
  std::visit([this](auto& happening) { on(happening); }, event);
  address_replies();
  return std::exchange(out_, {});
}

// A route means something only on the server that gave it, so within a slot it begins with that
// server's name.
void Host::address_replies() {
  const std::string own = packed(setup_.server, setup_.life);
  for (HostAction& action : out_) {
    if (auto* reply = std::get_if<Reply>(&action)) {
      reply->route = reply->route.starts_with(own) ? reply->route.substr(own.size()) : "";
    }
  }
  std::erase_if(out_, [](const HostAction& action) {
    return std::holds_alternative<Reply>(action) && std::get<Reply>(action).route.empty();
  });
}

void Host::on(Requested& event) {
  event.route.insert(0, packed(setup_.server, setup_.life));
  try {
    check_sender(setup_.job, event.request);
    if (event.request.header().slot >= setup_.job.server_count) throw Error(kOtherLists);
  } catch (const Error& error) {
    out_.emplace_back(refusal(event.route, error.what()));
    return;
  }
  Replica& wanted = replica(event.request.header().slot);
  wanted.take(std::move(event));
}

void Host::on(Placement& placement) {
  // One that speaks of another life would have this one hold what that held.
  const auto self = placement.servers.find(setup_.server);
  if (self == placement.servers.end() || self->second.life != setup_.life) return;
  placement_ = std::move(placement);
  std::erase_if(channels_, [this](const auto& each) {
    const auto known = placement_.servers.find(each.first.first);
    return known != placement_.servers.end() && each.first.second < known->second.life;
  });
  for (uint32_t slot = 0; slot < placement_.slots.size(); ++slot) {
    const SlotPlace& place = placement_.slots[slot];
    if (replicas_.contains(slot)) {
      replica(slot).take(place);
    } else if (place.involves(setup_.server)) {
      replica(slot);
    }
  }
}

Replica& Host::replica(uint32_t slot) {
  if (const auto found = replicas_.find(slot); found != replicas_.end()) return found->second;
  const auto send = [this](uint32_t server, PeerMessage message) {
    const auto known = placement_.servers.find(server);
    if (known == placement_.servers.end()) return;
    const Peer peer{server, known->second.life};
    post(peer, channels_[peer].send(std::move(message)));
  };
  Replica& made = replicas_.try_emplace(slot, setup_, slot, departures_, out_, send).first->second;
  if (slot < placement_.slots.size()) made.take(placement_.slots[slot]);
  return made;
}

void Host::post(const Peer& peer, PeerMessage message) {
  const auto known = placement_.servers.find(peer.first);
  if (known == placement_.servers.end() || known->second.life != peer.second) return;
  Envelope& envelope = message.envelope;
  envelope.job = setup_.job.id;
  envelope.epoch = setup_.job.epoch;
  envelope.from = setup_.server;
  envelope.from_life = setup_.life;
  envelope.to_life = peer.second;
  out_.emplace_back(SendToPeer{peer.first, known->second, std::move(message)});
}

void Host::on(PeerMessage& message) {
  const Envelope& envelope = message.envelope;
  const auto known = placement_.servers.find(envelope.from);
  const bool has_ended =
      known != placement_.servers.end() && envelope.from_life < known->second.life;
  if (!setup_.job.slots_move || envelope.job != setup_.job.id ||
      envelope.epoch != setup_.job.epoch || envelope.to_life != setup_.life || has_ended ||
      message.slot >= setup_.job.server_count) {
    return;
  }
  const Peer peer{envelope.from, envelope.from_life};
  bool is_next = false;
  for (PeerMessage& answer : channels_[peer].receive(message, is_next))
    post(peer, std::move(answer));
  if (!is_next) return;
  Replica& wanted = replica(message.slot);
  wanted.take(std::move(message));
}

void Host::on(const Departure& departure) {
  Departure& latest = departures_.try_emplace(departure.index, departure).first->second;
  if (departure.life >= latest.life) latest = departure;
  for (auto& [slot, each] : replicas_) each.take(departure);
}

// A server that has no part in any slot may be gone for good.
void Host::on(Tick& /*event*/) {
  for (auto& [slot, each] : replicas_) each.tick();
  std::set<uint32_t> involved;
  for (const SlotPlace& place : placement_.slots) {
    involved.insert(place.holders.begin(), place.holders.end());
    if (place.joining) involved.insert(*place.joining);
  }
  for (auto& [peer, channel] : channels_) {
    if (!involved.contains(peer.first)) continue;
    for (PeerMessage& probe : channel.tick()) post(peer, std::move(probe));
  }
}

std::vector<const ServerCore*> Host::led_cores() const {
  std::vector<const ServerCore*> cores;
  for (const auto& [slot, each] : replicas_) {
    if (const ServerCore* led = each.led_core()) cores.push_back(led);
  }
  return cores;
}

const ServerCore* Host::core(uint32_t slot) const {
  const auto found = replicas_.find(slot);
  return found != replicas_.end() ? found->second.core() : nullptr;
}

}  // namespace psrun::ps

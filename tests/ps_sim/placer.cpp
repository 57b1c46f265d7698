#include "ps_sim/placer.hpp"

namespace psrun::ps::sim {
namespace {

void begin_term(SlotPlace& place) {
  ++place.term;
  place.joining.reset();
}

}  // namespace

bool Placer::drop(uint32_t server, int32_t next_life) {
  if (std::exchange(placement_.servers[server].life, next_life) == next_life) gone_.insert(server);
  bool was_last = false;
  for (SlotPlace& place : placement_.slots) {
    if (place.joining == server) place.joining.reset();
    if (place.primary() == server) begin_term(place);
    was_last |= place.holders == std::vector{server};
    if (place.holders.size() > 1) std::erase(place.holders, server);
  }
  repair();
  return was_last;
}

void Placer::take(const Copied& copied) {
  SlotPlace& place = placement_.slots[copied.slot];
  if (!place.joining || place.join != copied.join) return;
  place.holders.push_back(*std::exchange(place.joining, std::nullopt));
  if (place.holders.size() > copies_) {
    const int64_t leaver = dice_.between(0, copies_ - 1);
    place.holders.erase(place.holders.begin() + leaver);
    if (leaver == 0) begin_term(place);
  }
  repair();
}

void Placer::stir() {
  SlotPlace& place = placement_.slots[dice_.number() % placement_.slots.size()];
  if (dice_.one_in(2)) {
    if (!place.joining || dice_.one_in(4)) begin_copy(place);
  } else if (place.holders.size() > 1) {
    std::swap(place.holders.front(), place.holders.back());
    begin_term(place);
  }
  repair();
}

void Placer::repair() {
  for (SlotPlace& place : placement_.slots) {
    if (!place.joining && place.holders.size() < copies_) begin_copy(place);
  }
}

void Placer::begin_copy(SlotPlace& place) {
  std::vector<uint32_t> others;
  for (const auto& [server, address] : placement_.servers) {
    if (!place.is_held_by(server) && !gone_.contains(server)) others.push_back(server);
  }
  if (others.empty()) return;
  place.joining = others[dice_.number() % others.size()];
  ++place.join;
}

}  // namespace psrun::ps::sim

#include "ps/replication/slot_log.hpp"

#include <utility>

#include "ps/replication/table_copy.hpp"

namespace psrun::ps {

SlotLog::SlotLog(const HostSetup& setup, uint32_t slot, HostActions& out)
    : setup_(setup),
      seat_{slot, setup.job.server_count},
      out_(out),
      core_(setup.job, slot, setup.comes_back || setup.job.slots_move, setup.threads) {}

void SlotLog::install(uint64_t position, Bytes state, LocalTables tables) {
  first_ = position + 1;
  remember(core_.take_up(state, std::move(tables)));
}

ServerActions SlotLog::append(PeerMessage entry) {
  entry.position = position() + 1;
  auto event = event_for(entries_.emplace_back(std::move(entry)));
  return event ? step_unlogged(std::move(*event)) : ServerActions();
}

std::optional<ServerEvent> SlotLog::event_for(const PeerMessage& entry) {
  const Frame& body = entry.payload.body;
  if (entry.op == PeerOp::kRequest) return Requested{entry.route, entry.payload};
  if (entry.op == PeerOp::kDeparture) return unpacked<Departure>(body.bytes());
  if (entry.op == PeerOp::kLoaded) {
    if (!has_loaded_) take_piece(body, seat_, loaded_);
    return std::nullopt;
  }
  LocalTables loaded = std::exchange(loaded_, {});
  has_loaded_ = false;
  if (entry.op == PeerOp::kAbandon) return Abandoned{};
  auto result = unpacked<DiskResult>(body.bytes());
  result.loaded = std::move(loaded);
  return result;
}

// What is said before a batch is on record stays before it.
ServerActions SlotLog::step_unlogged(ServerEvent event) {
  ServerActions rest;
  for (ServerAction& action : core_.step(std::move(event))) {
    if (auto* batch = std::get_if<Remember>(&action)) {
      remember(std::move(*batch));
    } else if (auto* say = std::get_if<Say>(&action)) {
      out_.emplace_back(std::move(*say));
    } else {
      rest.push_back(std::move(action));
    }
  }
  return rest;
}

void SlotLog::remember(Remember batch) {
  if (setup_.comes_back) out_.emplace_back(RememberFor{seat_.server, std::move(batch)});
}

void SlotLog::hold_loaded(LocalTables tables) {
  loaded_ = std::move(tables);
  has_loaded_ = true;
}

void SlotLog::forget_up_to(uint64_t position) {
  for (; first_ <= position && !entries_.empty(); ++first_) entries_.pop_front();
}

}  // namespace psrun::ps

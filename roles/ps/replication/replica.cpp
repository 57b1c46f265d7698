#include "ps/replication/replica.hpp"

#include <utility>

#include "ps/core/invariant.hpp"

namespace psrun::ps {
namespace {

constexpr int kPiecesInFlight = 4;

}  // namespace

Replica::Replica(const HostSetup& setup, uint32_t slot, const Departures& departures,
                 HostActions& out, Primary::Send send)
    : setup_(setup), slot_(slot), departures_(departures), out_(out), send_(std::move(send)) {}

void Replica::take(Input input) {
  waiting_.push_back(std::move(input));
  work_off();
}

void Replica::take(DiskResult result) {
  primary_->take(std::move(result));
  work_off();
}

void Replica::tick() {
  if (primary_) primary_->tick();
}

// Always the first that it can, so that each sender's messages keep their order.
void Replica::work_off() {
  while (!(primary_ && primary_->is_on_disk())) {
    const auto next = std::ranges::find_if(waiting_, [this](auto& each) { return can_take(each); });
    if (next == waiting_.end()) return;
    Input input = std::move(*next);
    waiting_.erase(next);
    std::visit([this](auto& each) { on(each); }, input);
  }
}

bool Replica::can_take(const Input& input) const {
  if (std::holds_alternative<SlotPlace>(input)) return true;
  if (!place_) return false;
  if (const auto* message = std::get_if<PeerMessage>(&input)) {
    return message->term <= place_->term && message->join <= place_->join;
  }
  const auto* event = std::get_if<Requested>(&input);
  if (event == nullptr) return !primary_ || primary_->is_free();
  const Header& header = event->request.header();
  if (header.term != place_->term || !primary_) return header.term <= place_->term;
  if (header.op == Op::kProbe && primary_->laggard()) return true;
  const bool needs_disk = header.op == Op::kFiles || header.op == Op::kReadExtra;
  return primary_->is_free() && !(needs_disk && place_->awaits_home);
}

void Replica::on(SlotPlace& place) {
  const std::optional<SlotPlace> before = std::exchange(place_, place);
  const uint32_t self = setup_.server;
  if (!place.is_held_by(self)) {
    if (before && place.joining == self && place.join == before->join) return;
    drop_copy();
    for (int i = 0; place.joining == self && i < kPiecesInFlight; ++i) {
      send(place.primary(), {.op = PeerOp::kWantPiece});
    }
  } else if (!before || before->term != place.term) {
    begin_term();
  } else if (primary_) {
    primary_->place(place);
  }
}

void Replica::drop_copy() {
  primary_.reset();
  log_.reset();
  arriving_tables_.clear();
  arriving_state_.clear();
}

void Replica::begin_term() {
  primary_.reset();
  const bool has_lost_it = !log_ && !setup_.is_founder;
  if (has_lost_it && !setup_.comes_back && setup_.job.slots_move) {
    out_.emplace_back(Fail{"was restarted, and had the last copy of some rows"});
  }
  invariant(!has_lost_it || place_->holders.size() == 1, "every holder of a slot has a copy");
  if (!log_) log_.emplace(setup_, slot_, out_);
  if (place_->primary() != setup_.server) {
    for (uint64_t at = log_->first(); at <= log_->position(); ++at)
      send(place_->primary(), log_->at(at));
    return acknowledge();
  }
  primary_.emplace(slot_, *log_, out_, [this](uint32_t server, PeerMessage message) {
    send(server, std::move(message));
  });
  if (has_lost_it && setup_.comes_back) {
    const auto journal = setup_.journals.find(slot_);
    primary_->come_back(journal != setup_.journals.end() ? journal->second : "");
  }
  primary_->place(*place_);
  for (const auto& [trainer, departure] : departures_) waiting_.emplace_back(departure);
}

void Replica::on(Requested& event) {
  const Header& header = event.request.header();
  if (header.term != place_->term) return;
  if (!primary_) {
    out_.emplace_back(refusal(event.route, kOtherLists));
  } else if (const auto laggard = primary_->laggard(); laggard && header.op == Op::kProbe) {
    const bool asks = as_text(event.request.body.bytes()) == packed(true);
    const std::string whom = "pserver." + std::to_string(*laggard) + ", which does not answer";
    out_.emplace_back(Reply{event.route, reply_frame(0, {Status::kMissing, asks ? whom : ""})});
  } else {
    primary_->take(std::move(event));
  }
}

void Replica::on(const Departure& departure) {
  if (primary_) primary_->take(departure);
}

void Replica::on(PeerMessage& message) {
  const uint32_t sender = message.envelope.from;
  if (message.term != place_->term) return;
  if (primary_) return primary_->hear(sender, std::move(message));
  const bool is_for_this_copy = place_->is_held_by(setup_.server) ||
                                (place_->joining == setup_.server && message.join == place_->join);
  if (sender == place_->primary() && is_for_this_copy) hear_primary(std::move(message));
}

void Replica::hear_primary(PeerMessage message) {
  const Frame& body = message.payload.body;
  if (is_entry(message.op)) {
    invariant(log_ && message.position == log_->position() + 1, "a backup gets every entry once");
    log_->forget_up_to(message.committed);
    log_->append(std::move(message));
    return acknowledge();
  }
  if (message.op == PeerOp::kInstall) {
    log_.emplace(setup_, slot_, out_);
    log_->install(message.position, text_bytes(std::exchange(arriving_state_, "")),
                  std::exchange(arriving_tables_, {}));
    return acknowledge();
  }
  if (message.op == PeerOp::kState) arriving_state_ += as_text(body.bytes());
  if (message.op == PeerOp::kTables)
    take_piece(body, {slot_, setup_.job.server_count}, arriving_tables_);
  send(place_->primary(), {.op = PeerOp::kWantPiece});
}

void Replica::acknowledge() {
  send(place_->primary(), {.op = PeerOp::kApplied, .position = log_->position()});
}

void Replica::send(uint32_t server, PeerMessage message) {
  message.slot = slot_;
  message.term = place_->term;
  message.join = place_->join;
  send_(server, std::move(message));
}

}  // namespace psrun::ps

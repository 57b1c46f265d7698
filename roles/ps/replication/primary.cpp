#include "ps/replication/primary.hpp"

#include <utility>

#include "ps/core/invariant.hpp"

namespace psrun::ps {
namespace {

constexpr uint64_t kEntriesInFlight = 32;  // To a joining server, and of loaded tables.
constexpr int64_t kFirstCredit = 64 << 20;
constexpr int kTicksOfALaggard = 100;

// The others change nothing that a later request could see.
bool is_logged(Op op) { return op == Op::kDeclare || (!only_reads(op) && op != Op::kProbe); }

PeerMessage carrying(PeerOp op, Frame body) {
  return {.op = op, .payload = {.body = std::move(body)}};
}

}  // namespace

void Primary::place(const SlotPlace& place) {
  if (joiner_ && (place.joining != joiner_->server || place.join != joiner_->join)) {
    if (!place.is_held_by(joiner_->server)) backups_.erase(joiner_->server);
    joiner_.reset();
  }
  std::erase_if(backups_, [&](const auto& each) {
    return !place.is_held_by(each.first) && !(joiner_ && joiner_->server == each.first);
  });
  for (const uint32_t holder : std::span(place.holders).subspan(1)) backups_.try_emplace(holder);
  if (place.joining && !joiner_) joiner_ = Joiner{*place.joining, place.join};
  advance();
}

void Primary::come_back(std::string journal) {
  logs_result_ = false;
  hold(log_.step_unlogged(CameBack{std::move(journal)}));
  release();
}

bool Primary::is_free() const {
  return leads_ && disk_ == Disk::kIdle &&
         (!joiner_ || joiner_->counts_from || joiner_->credit >= 0);
}

void Primary::take(Requested event) {
  logs_result_ = is_logged(event.request.header().op);
  if (logs_result_) {
    append({.op = PeerOp::kRequest,
            .route = std::move(event.route),
            .payload = std::move(event.request)});
  } else {
    hold(log_.step_unlogged(std::move(event)));
  }
  advance();
}

void Primary::take(const Departure& departure) {
  append(carrying(PeerOp::kDeparture, Frame(packed(departure))));
  advance();
}

void Primary::take(DiskResult result) {
  disk_ = Disk::kIdle;
  if (logs_result_) {
    disk_ = Disk::kSharing;
    loaded_.emplace(backups_.empty() && !joiner_ ? LocalTables() : result.loaded);
    log_.hold_loaded(std::move(result.loaded));
    rest_of_result_ = Frame(packed(result));
  } else {
    hold(log_.step_unlogged(std::move(result)));
  }
  advance();
}

void Primary::hear(uint32_t server, PeerMessage message) {
  const auto backup = backups_.find(server);
  const bool is_joiner = joiner_ && joiner_->server == server && joiner_->join == message.join;
  if (backup != backups_.end() && is_entry(message.op)) {
    if (!leads_ && message.position == log_.position() + 1) log_.append(std::move(message));
  } else if (backup != backups_.end() && message.op == PeerOp::kApplied) {
    const uint64_t sent = std::max(backup->second.sent, message.position);
    invariant(sent + 1 >= log_.first() && sent <= log_.position(),
              "every holder has the acknowledged updates, and none has more than the primary");
    backup->second = {message.position, sent};
  } else if (is_joiner && message.op == PeerOp::kApplied) {
    joiner_->progress.applied = message.position;
  } else if (is_joiner && message.op == PeerOp::kWantPiece) {
    ++joiner_->pieces_wanted;
  }
  advance();
}

void Primary::tick() {
  for (auto& [server, backup] : backups_) backup.silent_ticks += backup.applied != log_.position();
  // psrun drops what it cannot take at once.
  if (joiner_ && joiner_->is_copied) out_.emplace_back(Copied{slot_, joiner_->join});
}

std::optional<uint32_t> Primary::laggard() const {
  for (const auto& [server, backup] : backups_) {
    if (backup.silent_ticks >= kTicksOfALaggard) return server;
  }
  return std::nullopt;
}

void Primary::append(PeerMessage entry) {
  if (joiner_ && joiner_->tables) joiner_->credit -= static_cast<int64_t>(entry.size());
  hold(log_.append(std::move(entry)));
}

void Primary::hold(ServerActions actions) {
  for (ServerAction& action : actions) {
    if (std::holds_alternative<DiskWork>(action)) disk_ = Disk::kAwaitsBackups;
    held_.emplace_back(log_.position(), std::move(action));
  }
}

uint64_t Primary::committed() const {
  uint64_t least = log_.position();
  for (const auto& [server, backup] : backups_) least = std::min(least, backup.applied.value_or(0));
  return least;
}

void Primary::advance() {
  if (!leads_) {
    if (!std::ranges::all_of(backups_, [](auto& each) { return each.second.applied.has_value(); }))
      return;
    leads_ = true;
    append({.op = PeerOp::kAbandon});
  }
  if (disk_ == Disk::kSharing) share_loaded();
  if (joiner_) serve(*joiner_);
  for (auto& [server, backup] : backups_) {
    while (backup.sent < log_.position()) {
      PeerMessage entry = log_.at(++backup.sent);
      entry.committed = committed();
      send_(server, std::move(entry));
    }
  }
  release();
  const bool joiner_lags = joiner_ && joiner_->tables && !joiner_->counts_from;
  log_.forget_up_to(joiner_lags ? std::min(committed(), joiner_->progress.sent) : committed());
}

void Primary::share_loaded() {
  while (log_.position() < committed() + kEntriesInFlight &&
         (!joiner_ || joiner_->counts_from || joiner_->credit >= 0)) {
    if (auto piece = loaded_->next_piece()) {
      append(carrying(PeerOp::kLoaded, std::move(*piece)));
      continue;
    }
    loaded_.reset();
    disk_ = Disk::kIdle;
    return append(carrying(PeerOp::kDiskDone, std::exchange(rest_of_result_, {})));
  }
}

// What is sent earns half its size in credit, so the joiner catches up however busy the slot is.
void Primary::serve(Joiner& joiner) {
  if (joiner.counts_from) {
    if (committed() < *joiner.counts_from || std::exchange(joiner.is_copied, true)) return;
    out_.emplace_back(Copied{slot_, joiner.join});
    return;
  }
  send_pieces(joiner);
  Backup& progress = joiner.progress;
  if (!progress.applied) return;
  while (progress.sent < std::min(log_.position(), *progress.applied + kEntriesInFlight)) {
    const PeerMessage& entry = log_.at(++progress.sent);
    joiner.credit += static_cast<int64_t>(entry.size() / 2);
    send_(joiner.server, entry);
  }
  if (progress.sent < log_.position()) return;
  backups_[joiner.server] = progress;
  joiner.counts_from = log_.position();
  serve(joiner);
}

void Primary::send_pieces(Joiner& joiner) {
  if (!joiner.tables) {
    if (joiner.pieces_wanted == 0 || disk_ != Disk::kIdle) return;
    append({.op = PeerOp::kAbandon});
    joiner.tables.emplace(log_.core().store().tables());
    joiner.state = log_.core().state();
    joiner.progress.sent = log_.position();
    joiner.credit = kFirstCredit;
  }
  for (; joiner.pieces_wanted > 0 && !joiner.installs; --joiner.pieces_wanted) {
    PeerMessage message{.op = PeerOp::kInstall, .position = joiner.progress.sent};
    if (auto piece = joiner.tables->next_piece()) {
      message = carrying(PeerOp::kTables, std::move(*piece));
    } else if (!joiner.state.empty()) {
      message = carrying(PeerOp::kState, Frame(joiner.state.substr(0, kPieceBytes)));
      joiner.state.erase(0, kPieceBytes);
    }
    joiner.installs = message.op == PeerOp::kInstall;
    joiner.credit += static_cast<int64_t>(message.size() / 2);
    send_(joiner.server, std::move(message));
  }
}

void Primary::release() {
  for (const uint64_t last = committed(); !held_.empty() && held_.front().first <= last;
       held_.pop_front()) {
    ServerAction& action = held_.front().second;
    if (auto* reply = std::get_if<Reply>(&action)) out_.emplace_back(std::move(*reply));
    if (auto* failure = std::get_if<Fail>(&action)) out_.emplace_back(std::move(*failure));
    if (auto* work = std::get_if<DiskWork>(&action)) {
      disk_ = Disk::kWorking;
      out_.emplace_back(std::move(*work));
    }
  }
}

}  // namespace psrun::ps

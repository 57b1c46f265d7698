#include "orchestrator/node/departure_log.hpp"

namespace psrun {
namespace {

using How = Departure::How;

/// Nothing while it runs, may yet start, or has failed with the consequence still open.
std::optional<How> departure_of(const LocalProcess& process, bool failures_stand, bool halted) {
  // A wrapper dies of SIGTERM at once, while the program under it may still be saving.
  const bool being_stopped =
      process.alive() && process.stop.signal != 0 && !process.stop.main_ended;
  if (process.running() || being_stopped) return std::nullopt;
  if (process.record.tolerated) return How::kFinished;
  const bool restart_due = process.granted_life > process.life;
  if (restart_due || process.phase == LocalProcess::Phase::kPending) {
    if (halted && failures_stand) return How::kGone;
    return restart_due ? std::optional(How::kRestarting) : std::nullopt;
  }
  if (process.blamed) return failures_stand ? std::optional(How::kGone) : std::nullopt;
  const bool well = process.record.exit == ExitStatus() && !process.evidence.said_fail;
  return well ? How::kFinished : How::kGone;
}

}  // namespace

void DepartureLog::observe(Time now, const ProcessSet& processes, bool failures_stand,
                           bool excused) {
  for (const LocalProcess& process : processes.all()) {
    const std::optional<How> how = departure_of(process, failures_stand, processes.halted());
    if (!how) continue;
    const Departure departure{process.id(), process.record.restarts,
                              excused && how == How::kGone ? How::kFinished : *how};
    if (ledger_.add(departure) && nodes_ > 1) own_.push_back(departure);
  }
  queue_ledger();
  if (now < next_deadline()) return;
  announced_ = static_cast<int>(own_.size());
  pause_until_ = now + kDeparturePause;
}

void DepartureLog::hear(const Directive& directive) {
  own_heard_ = std::clamp(directive.departures_heard, 0, static_cast<int>(own_.size()));
  const auto& news = directive.departures;
  if (!news || news->total <= heard_) return;
  const auto size = static_cast<int>(news->latest.size());
  const int lacking = std::min(news->total - heard_, size);
  heard_ = news->total;
  if (!others_lost_)
    unwritten_.push_back(news_.emplace_back(action::WriteDepartures{news, size - lacking, rank_}));
}

void DepartureLog::lose_other_nodes() {
  if (std::exchange(others_lost_, true) || !ledger_.is_kept()) return;
  for (const action::WriteDepartures& heard : std::exchange(news_, {})) {
    for (const Departure& line : heard.lines(plan_)) ledger_.add(line);
  }
  queued_ = ledger_.size();
  for (int rank = 0; rank < nodes_; ++rank) {
    if (rank != rank_) ledger_.give_up_on(rank);
  }
  queue_ledger();
}

void DepartureLog::queue_ledger() {
  if (queued_ == ledger_.size()) return;
  const DepartureNews lines{.latest = ledger_.after_first(std::exchange(queued_, ledger_.size()))};
  unwritten_.push_back({std::make_shared<DepartureNews>(lines)});
}

void DepartureLog::write(Actions& out) {
  out.insert(out.end(), unwritten_.begin(), unwritten_.end());
  unwritten_.clear();
}

void DepartureLog::describe(Report& report) const {
  report.departures.assign(own_.begin() + own_heard_, own_.end());
  report.departures_heard = heard_;
}

}  // namespace psrun

#include "orchestrator/node/evidence.hpp"

#include <csignal>
#include <map>
#include <set>

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/blame/signs.hpp"

namespace psrun {
namespace {

/// How long a process that said `fail` has to exit with a status of its own.
constexpr Duration kComplaintWait = 1s;

/// A filter that still has a failed process's output gets this long for each piece, and in all.
constexpr Duration kFilterPause = 1s;
constexpr Duration kFilterWait = 5s;

/// How far back a closed connection can explain a failure, beyond --settle.
constexpr Duration kEvidenceMargin = 5s;

/// A running process that printed a traceback longer ago than this has gone on from it.
constexpr Duration kFreshError = 3s;
constexpr Duration kRereadPause = 20ms;

constexpr std::size_t kFailuresOfAKind = 4;

/// The likeliest first, and only a few of each kind.
std::vector<Cause> selection_of(std::vector<Cause> failures) {
  std::ranges::stable_sort(failures, {}, sign_of);
  std::map<Cause::Kind, std::size_t> taken;
  std::set<std::string> errors;
  std::erase_if(failures, [&](const Cause& failure) {
    // The one with another error than the rest may be the culprit.
    const bool is_new_error =
        errors.size() < 2 * kFailuresOfAKind && errors.insert(error_line(failure.tail)).second;
    return ++taken[failure.kind] > kFailuresOfAKind && !is_new_error;
  });
  return failures;
}

/// It may be the culprit, though its failure cannot be reported yet.
bool closing(const LocalProcess& process) {
  const LocalProcess::Evidence& seen = process.evidence;
  const bool lets_go = seen.close_order > CloseOrder::kLostPeer ||
                       (seen.exiting && seen.close_order != CloseOrder::kLostPeer) ||
                       seen.complaint;
  return process.draining() || (process.running() && !process.blamed && !seen.dying && lets_go);
}

}  // namespace

void Evidence::blame(LocalProcess& process, Cause cause) {
  const bool deserter = cause.kind == Cause::Kind::kDeserter;
  const bool may_fail_alone = spec_.recovery.restarts_alone(*process.role) ||
                              (process.role->trains && spec_.recovery.tolerated > 0) ||
                              process.can_be_replaced() ||
                              (process.role->builtin && spec_.replicas > 1);
  if (!deserter && !may_fail_alone) ends_attempt_ = true;
  process.blamed = !deserter;
  process.evidence.complaint_due = kNever;
  ++changes_;
  failures_.push_back(std::move(cause));
  if (!deserter) freshness_ = Freshness::kStale;
}

void Evidence::add_hang(Cause hang) {
  ends_attempt_ = true;
  ++changes_;
  failures_.push_back(std::move(hang));
}

std::optional<Cause> Evidence::withdraw(ProcessId process, int life) {
  const auto found = std::ranges::find(failures_, process, &Cause::process);
  if (found == failures_.end() || found->life != life) return std::nullopt;
  Cause failure = std::move(*found);
  failures_.erase(found);
  ++changes_;
  since_ = {};
  return failure;
}

void Evidence::stand_down() {
  if (!failures_.empty()) return;
  freshness_ = Freshness::kUnwanted;
  has_read_all_ = false;
}

void Evidence::examine() {
  ends_attempt_ = true;
  if (freshness_ == Freshness::kUnwanted) freshness_ = Freshness::kStale;
}

void Evidence::complained(Time now, LocalProcess& process, const std::string& reason) {
  const bool stopped = process.stop.signal != 0 && !process.stop.must_end_well;
  if (process.evidence.complaint || process.blamed || stopped) return;
  process.evidence.complaint = printable(reason, 1000);
  process.evidence.complaint_due = now + kComplaintWait;
  out_.emplace_back(action::ReadOutput{process.id()});
}

void Evidence::exited(Time now, LocalProcess& process, bool more_output) {
  if (process.blamed && more_output) process.evidence.drained_at = now + kFilterPause;
  reassess(process);
  if (!process.blamed) process.evidence.output = {};
  if (freshness_ != Freshness::kUnwanted) freshness_ = Freshness::kStale;
}

void Evidence::printed(Time now, LocalProcess& process) const {
  process.evidence.printed_at = now;
  if (is_wanted() && process.running())
    process.evidence.reread_at = std::min(process.evidence.reread_at, now + kRereadPause);
  if (process.draining())
    process.evidence.drained_at = std::min(now + kFilterPause, process.exited_at() + kFilterWait);
}

void Evidence::output_read(LocalProcess& process, const Bursts& output) {
  process.evidence.output = output;
  if (process.blamed) return reassess(process);
  if (process.evidence.abort) return blame(process, process.failure());
  const auto may_have_error = [](const std::string& burst) { return contains(burst, "Traceback"); };
  const bool dying = process.running() && std::ranges::any_of(output, may_have_error) &&
                     ends_with_traceback(tail_of(since_healthy(output)));
  if (std::exchange(process.evidence.dying, dying) || dying) ++changes_;
  if (dying && freshness_ == Freshness::kFresh) freshness_ = Freshness::kStale;
}

void Evidence::examined(Time now, const event::Examined& event) {
  freshness_ = Freshness::kFresh;
  // Fixed by the first failure, so that evidence does not grow old during the wait.
  if (since_ == Time())
    since_ = now - std::min<Duration>(spec_.timeouts.settle, 1h) - kEvidenceMargin;
  for (const event::Sighting& seen : event.sightings) {
    LocalProcess& process = *find_process(processes_, seen.process);
    // A process that has made new connections has got over the loss of older ones.
    const CloseOrder close_order =
        close_order_of(seen.closures, std::max(since_, seen.connected_at));
    process.evidence.exiting = seen.exiting;
    process.evidence.connected = seen.connected;
    const bool spoke_first = spoke_before_losing_a_peer(seen, std::max(since_, seen.connected_at));
    const bool changed = std::exchange(process.evidence.close_order, close_order) != close_order ||
                         process.evidence.spoke_first != spoke_first;
    process.evidence.spoke_first = spoke_first;
    if (changed && process.blamed) reassess(process);
  }
}

/// Takes new evidence into the process's record and failure.
void Evidence::reassess(LocalProcess& process) {
  ProcessRecord& record = process.record;
  if (!process.blamed && (!record.exit || record.exit->ok() || record.exit->signal == SIGTERM))
    return;
  Cause latest = process.failure();
  record.last_words = error_line(latest.tail);
  record.victim = latest.kind == Cause::Kind::kVictim;
  for (Cause& known : failures_) {
    const bool assessed = known.reason.index() == latest.reason.index();
    if (known.process == process.id() && assessed && known.exit == latest.exit) known = latest;
  }
}

void Evidence::advance(Time now, LocalProcess& process) {
  if (now >= process.evidence.complaint_due) blame(process, process.failure());
  if (now >= process.evidence.reread_at) reread(process);
  if (now < process.evidence.drained_at) return;
  process.evidence.drained_at = kNever;
  ++changes_;
  out_.emplace_back(action::ReadOutput{process.id()});
  freshness_ = Freshness::kStale;
}

void Evidence::reread(LocalProcess& process) {
  process.evidence.reread_at = kNever;
  if (process.running() && !process.blamed && process.stop.signal == 0)
    out_.emplace_back(action::ReadOutput{process.id()});
}

void Evidence::refresh(Time now) {
  if (freshness_ != Freshness::kStale) return;
  for (LocalProcess& process : processes_) {
    const Time printed_at = process.evidence.printed_at;
    if (!has_read_all_ && printed_at != Time() && now < printed_at + kFreshError) reread(process);
  }
  has_read_all_ = true;
  freshness_ = Freshness::kAsked;
  out_.emplace_back(action::Examine{});
}

bool Evidence::left_early(const LocalProcess& process) const {
  return process.record.exit == ExitStatus() && !process.blamed && !process.role->sets_up &&
         process.exited_at() > since_ && process.evidence.close_order != CloseOrder::kLostPeer;
}

void Evidence::describe(NodeState& state) const {
  state.failures_seen = changes_;
  state.examined = freshness_ != Freshness::kUnwanted;
  if (!state.examined) return;
  for (const LocalProcess& process : processes_) {
    const CloseOrder order = process.evidence.close_order;
    const bool seems_well = process.running() && !process.blamed && !process.evidence.dying;
    if (seems_well && !process.evidence.connected) state.has_unwatched = true;
    if (seems_well && process.role->trains) state.has_quiet_trainer = true;
    if (closing(process)) state.closing = true;
    if (closing(process) && order > CloseOrder::kClosed) state.closed_first = true;
    if (left_early(process) && order != CloseOrder::kNoSign) state.left_early = true;
  }
}

void Evidence::describe(Report& report) const {
  std::vector<Cause> failures = failures_;
  std::erase_if(failures, [this](const Cause& failure) {
    return find_process(processes_, failure.process)->draining();
  });
  std::ranges::move(selection_of(std::move(failures)), std::back_inserter(report.failures));
  if (!report.state.examined) return;
  std::vector<Cause> dying;
  for (const LocalProcess& process : processes_) {
    if (process.evidence.dying && process.running() && !process.blamed)
      dying.push_back(process.failure());
    if (closing(process) && report.closing.size() < kFailuresOfAKind)
      report.closing.push_back(process.planned->name);
    if (left_early(process) && report.left_early.size() < kFailuresOfAKind)
      report.left_early.push_back(process.planned->name);
  }
  report.dying = selection_of(std::move(dying));
}

}  // namespace psrun

// What a node's processes show of who failed first, and how that goes into its reports.

#include <csignal>

#include "orchestrator/blame.hpp"
#include "orchestrator/last_words.hpp"
#include "orchestrator/node/process_set.hpp"

namespace psrun {
namespace {

using Phase = LocalProcess::Phase;

/// How far back a closed connection can explain a failure, beyond --settle.
constexpr Duration kEvidenceMargin = 5s;

constexpr std::size_t kFailuresOfAKind = 4;

/// It may be the culprit, though its failure cannot be reported yet.
bool closing(const LocalProcess& process) {
  const LocalProcess::Evidence& seen = process.evidence;
  const bool lets_go = seen.close_order > CloseOrder::kLostPeer ||
                       (seen.exiting && seen.close_order != CloseOrder::kLostPeer) ||
                       seen.complaint;
  return process.draining() || (process.running() && !process.blamed && lets_go);
}

}  // namespace

/// Takes new evidence into the process's record and failure.
void ProcessSet::reassess(LocalProcess& process) {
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

void ProcessSet::examine() {
  halted_ = true;
  if (evidence_ == Evidence::kUnwanted) evidence_ = Evidence::kStale;
}

void ProcessSet::on(Time now, const event::Examined& event) {
  evidence_ = Evidence::kFresh;
  // Fixed by the first failure, so that evidence does not grow old during the wait.
  if (evidence_since_ == Time())
    evidence_since_ = now - std::min<Duration>(spec_.timeouts.settle, 1h) - kEvidenceMargin;
  for (const event::Sighting& seen : event.sightings) {
    LocalProcess& process = at(seen.process);
    // A process that has made new connections has got over the loss of older ones.
    const CloseOrder close_order =
        close_order_of(seen.closures, std::max(evidence_since_, seen.connected_at));
    process.evidence.exiting = seen.exiting;
    if (std::exchange(process.evidence.close_order, close_order) != close_order && process.blamed)
      reassess(process);
  }
}

bool ProcessSet::left_early(const LocalProcess& process) const {
  return process.record.exit == ExitStatus() && !process.blamed && !process.role->sets_up &&
         process.exited_at() > evidence_since_ &&
         process.evidence.close_order != CloseOrder::kLostPeer;
}

bool ProcessSet::all_succeeded() const {
  return std::ranges::all_of(processes_, [](const LocalProcess& process) {
    return process.succeeded() && !process.alive();
  });
}

void ProcessSet::describe(NodeState& state) const {
  state.all_succeeded = all_succeeded();
  state.awaited_done = state.all_exited = state.trainers_gone = true;
  state.examined = evidence_ != Evidence::kUnwanted;
  for (const LocalProcess& process : processes_) {
    const bool will_run = process.phase == Phase::kPending && !halted_;
    const bool done = process.succeeded() || process.record.tolerated;
    if ((ends_job(process) && !done) || process.evidence.complaint_due != kNever)
      state.awaited_done = false;
    const bool runs = process.running() && !(winding_down_ && process.role->builtin);
    if (will_run || runs || process.draining()) state.all_exited = false;
    if (process.draining()) state.awaited_done = false;
    if (state.examined && closing(process)) state.closing = true;
    if (state.examined && closing(process) && process.evidence.close_order > CloseOrder::kClosed)
      state.closed_first = true;
    if (state.examined && left_early(process) &&
        process.evidence.close_order != CloseOrder::kNoSign)
      state.left_early = true;
    if (!process.role->serves && (will_run || process.alive())) state.trainers_gone = false;
  }
  state.failures_seen = failures_seen_;
  state.debugging = debugging();
  state.roles_up = order_.up_here();
  state.inspected = hangs_.findings().has_value();
  if (!bootstrap_) return;
  state.bootstrapped = bootstrap_->used();
  state.fence_passed = bootstrap_->fences_passed();
  state.fence_entered = state.fence_passed + (bootstrap_->all_waiting() ? 1 : 0);
}

void ProcessSet::describe(Report& report) const {
  std::vector<Cause> failures = failures_;
  std::ranges::stable_sort(failures, std::greater(), &Cause::suspicion);
  std::map<Cause::Kind, std::size_t> taken;
  for (Cause& failure : failures) {
    if (find_process(processes_, failure.process)->draining()) continue;
    if (++taken[failure.kind] <= kFailuresOfAKind) report.failures.push_back(std::move(failure));
  }
  for (const LocalProcess& process : processes_) {
    if (!report.state.examined) break;
    if (closing(process) && report.closing.size() < kFailuresOfAKind)
      report.closing.push_back(process.planned->name);
    if (left_early(process) && report.left_early.size() < kFailuresOfAKind)
      report.left_early.push_back(process.planned->name);
  }
  if (hangs_.findings()) report.findings = *hangs_.findings();
  if (bootstrap_) report.fence = bootstrap_->waiting_fence();
  report.progress = progress();
}

}  // namespace psrun

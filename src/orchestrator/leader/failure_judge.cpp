#include "orchestrator/leader/failure_judge.hpp"

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/blame/stuck.hpp"

namespace psrun {

using Kind = Cause::Kind;

namespace {

constexpr Duration kExaminationWait = 1s;
constexpr Duration kInspectionWait = 3s;

/// Ranks that all leave without finalising, at about the same time, have harmed nobody.
constexpr Duration kDeserterWait = 1s;

/// Ranks that wait in one collective time out at about the same time.
constexpr Duration kTimeoutsWait = 1s;

constexpr std::size_t kMaxStuckShown = 512;
constexpr std::size_t kMaxNames = 8;

bool is_dying(const Cause& failure) {
  const auto* failed = std::get_if<reason::Failed>(&failure.reason);
  return failed != nullptr && !failed->complaint && !failure.exit;
}

/// A victim may close first on connections other than the one that it lost, but not say why too.
bool plainly_first(const Suspect& suspect) {
  return suspect.failure->close_order == CloseOrder::kClosedFirst &&
         suspect.sign <= Sign::kOwnError;
}

const Cause* first_timeout(const Suspects& suspects) {
  const auto found = std::ranges::find(suspects.all(), Words::kTimedOut,
                                       [](const Suspect& each) { return each.failure->words; });
  return found == suspects.all().end() ? nullptr : found->failure;
}

}  // namespace

void FailureJudge::weigh(Time now, const Cause& failure) {
  const bool hang = failure.kind == Kind::kHang;
  if (failure.kind == Kind::kDeserter) {
    if (!deserter_) deserter_ = failure;
    return;
  }
  if (phase_ == Phase::kWatching) {
    phase_ = hang ? Phase::kInspecting : Phase::kSettling;
    deadline_ = after(now, hang ? kInspectionWait : settle_);
    if (!hang) examined_by_ = now + kExaminationWait;
  } else if (phase_ == Phase::kInspecting || hang) {  // A hang is explained: a peer has failed.
    return;
  }
  const auto [place, is_new] = places_.try_emplace(failure.process, failures_.size());
  (is_new ? failures_.emplace_back() : failures_[place->second]) = failure;
}

/// A process that has printed its error counts before it has exited.
Suspects FailureJudge::suspects(const Membership& nodes) const {
  std::vector<const Cause*> all;
  for (const Cause& failure : failures_) all.push_back(&failure);
  for (const NodeRecord& node : nodes.records()) {
    for (const Cause& failure : node.dying) {
      if (node.takes_part() && !knows(failure.process)) all.push_back(&failure);
    }
  }
  return Suspects(all);
}

bool FailureJudge::explained_by_deserter(const Suspects& suspects, const Membership& nodes) const {
  const Suspect& best = suspects.likeliest();
  const bool echo =
      points_elsewhere(best.sign) || std::holds_alternative<reason::Aborted>(best.failure->reason);
  return echo && deserter_ && nodes.any(&NodeState::bootstrapped);
}

/// Whether waiting could no longer change the verdict.
bool FailureJudge::is_settled(const Suspects& suspects, const Membership& nodes) const {
  const Suspect& best = suspects.likeliest();
  if (best.sign == Sign::kKilled) return true;
  if (examined_by_ != kNever) return false;
  if (explained_by_deserter(suspects, nodes) || nodes.all(&NodeState::all_exited)) return true;
  // One that is on its way out has yet to give its error, or its status.
  if (nodes.any(plainly_first(best) ? &NodeState::closed_first : &NodeState::closing)) return false;
  const auto is_awaited = [&](const Suspect& each) {
    const bool has_own_error = each.failure->words == Words::kOwnError && !each.shared;
    return is_dying(*each.failure) && (&each == &best || has_own_error);
  };
  if (std::ranges::any_of(suspects.all(), is_awaited)) return false;
  if (points_elsewhere(best.sign)) return nodes.any(&NodeState::left_early);
  // The connection that it lost may be one that psrun has not seen.
  const auto is_connected = [](const Suspect& each) {
    return each.failure->close_order != CloseOrder::kNoSign;
  };
  const bool is_one_of_several = best.sign > Sign::kOwnError && suspects.all().size() > 1 &&
                                 std::ranges::any_of(suspects.all(), is_connected);
  if (best.failure->words == Words::kLostConnection || is_one_of_several)
    return !nodes.any(&NodeState::has_unwatched);
  // Trainers with one error may have heard it from one that has yet to print its own.
  const bool may_be_echo = best.shared && role_of(*best.failure) == kTrainerRole &&
                           best.failure->close_order != CloseOrder::kNoSign;
  return !may_be_echo || !nodes.any(&NodeState::has_quiet_trainer);
}

Cause FailureJudge::verdict(const Membership& nodes) const {
  const Suspects all = suspects(nodes);
  if (explained_by_deserter(all, nodes)) return *deserter_;
  const Suspect& best = all.likeliest();
  Cause cause = *best.failure;
  const bool is_victim = points_elsewhere(best.sign);
  if (cause.kind == Kind::kFailure || cause.kind == Kind::kVictim)
    cause.kind = is_victim ? Kind::kVictim : Kind::kFailure;
  if (is_dying(cause)) cause.reason = reason::StillExiting{settle_};
  const bool has_own_error = best.sign <= Sign::kCrashed || plainly_first(best);
  if (is_victim || (!has_own_error && nodes.any(&NodeState::left_early)))
    cause.left_early = nodes.collect(&NodeRecord::left_early);
  Strings& rivals = cause.candidates;
  const bool in_doubt =
      best.sign != Sign::kKilled && (!plainly_first(best) || nodes.any(&NodeState::closed_first));
  if (in_doubt) rivals = nodes.collect(&NodeRecord::closing);
  for (const Suspect& other : all.all()) {
    if (cause.left_early.empty() && all.is_rival(other)) rivals.push_back(other.failure->name);
    if (all.is_victim(other)) cause.victims.push_back(other.failure->name);
  }
  if (!rivals.empty()) rivals.insert(rivals.begin(), cause.name);
  for (Strings* names : {&rivals, &cause.left_early})
    names->resize(std::min(names->size(), kMaxNames));
  return cause;
}

std::optional<Cause> FailureJudge::settle(Time now, const Membership& nodes) {
  if (now >= examined_by_ || nodes.all(&NodeState::examined)) examined_by_ = kNever;
  const Suspects all = suspects(nodes);
  if (is_settled(all, nodes)) return verdict(nodes);
  if (all.likeliest().sign == Sign::kVictim && first_timeout(all) != nullptr) {
    absentees_due_ = std::min(absentees_due_, now + kTimeoutsWait);
    if (now < std::min(deadline_, absentees_due_)) return std::nullopt;
    phase_ = Phase::kInspecting;
    deadline_ = now + kInspectionWait;
    absentees_due_ = examined_by_ = kNever;
    return std::nullopt;
  }
  absentees_due_ = kNever;
  return now >= deadline_ ? std::optional(verdict(nodes)) : std::nullopt;
}

/// Of the ranks that have not timed out, one that is not waiting itself.
Cause FailureJudge::absent_rank(const Membership& nodes) const {
  const Suspects all = suspects(nodes);
  const Cause* waiter = first_timeout(all);
  if (findings_.empty() || waiter == nullptr) return verdict(nodes);
  Cause cause = findings_.front().cause;
  cause.kind = Kind::kFailure;
  cause.status = failures_.front().status;
  cause.reason = reason::Absent{waiter->name, error_line(waiter->tail)};
  for (const Suspect& other : all.all()) cause.victims.push_back(other.failure->name);
  const bool all_wait = waits_for_peers(findings_.front());
  for (const Finding& finding : findings_) {
    if (cause.candidates.size() < kMaxNames && (all_wait || !waits_for_peers(finding)))
      cause.candidates.push_back(finding.cause.name);
  }
  if (cause.candidates.size() < 2 || findings_.front().frozen()) cause.candidates.clear();
  return cause;
}

Duration FailureJudge::hang_limit() const {
  if (phase_ != Phase::kInspecting) return {};
  const Reason& why = failures_.front().reason;
  if (const auto* late = std::get_if<reason::NotReady>(&why)) return late->limit;
  const auto* stalled = std::get_if<reason::Stalled>(&why);
  return stalled != nullptr ? stalled->limit : Duration();
}

void FailureJudge::add(const std::vector<Finding>& findings) {
  if (phase_ == Phase::kInspecting)
    findings_.insert(findings_.end(), findings.begin(), findings.end());
}

std::optional<Cause> FailureJudge::advance(Time now, const Membership& nodes) {
  switch (phase_) {
    case Phase::kWatching:
      if (deserter_ && nodes.any(&NodeState::bootstrapped))
        deadline_ = std::min(deadline_, now + kDeserterWait);
      return now >= deadline_ ? deserter_ : std::nullopt;
    case Phase::kSettling: return settle(now, nodes);
    case Phase::kInspecting: break;
  }
  if (now < deadline_ && !nodes.all(&NodeState::inspected)) return std::nullopt;
  rank_findings(findings_);
  findings_.resize(std::min(findings_.size(), kMaxStuckShown));
  if (failures_.front().kind != Kind::kHang) return absent_rank(nodes);
  return findings_.empty() ? failures_.front() : findings_.front().cause;
}

}  // namespace psrun

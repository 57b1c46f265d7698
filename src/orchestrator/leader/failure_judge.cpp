#include "orchestrator/leader/failure_judge.hpp"

#include "orchestrator/blame.hpp"
#include "orchestrator/last_words.hpp"

namespace psrun {
namespace {

using Kind = Cause::Kind;

constexpr Duration kExaminationWait = 1s;
constexpr Duration kInspectionWait = 3s;

/// Ranks that all leave without finalising, at about the same time, have harmed nobody.
constexpr Duration kDeserterWait = 1s;

constexpr std::size_t kMaxStuckShown = 64;
constexpr std::size_t kMaxNames = 8;

/// A smaller lead in suspicion rests on words alone, which count where the kernel says nothing.
int clear_lead(Standing standing) {
  return standing == Standing::kNoSign ? 2 : standing == Standing::kClosedFirst ? 3 : 5;
}

}  // namespace

void FailureJudge::weigh(Time now, const Cause& failure) {
  const bool hang = failure.kind == Kind::kHang;
  if (failure.kind == Kind::kDeserter) {
    if (!deserter_) deserter_ = failure;
  } else if (phase_ == Phase::kWatching) {
    failures_ = {failure};
    phase_ = hang ? Phase::kInspecting : Phase::kSettling;
    deadline_ = after(now, hang ? kInspectionWait : settle_);
    if (!hang) examined_by_ = now + kExaminationWait;
  } else if (phase_ == Phase::kSettling && !hang) {  // A hang is explained: a peer has failed.
    const auto known = std::ranges::find(failures_, failure.process, &Cause::process);
    (known == failures_.end() ? failures_.emplace_back() : *known) = failure;
  }
}

bool FailureJudge::explained_by_deserter(const Membership& nodes) const {
  const bool echo = likeliest().kind == Kind::kVictim ||
                    std::holds_alternative<reason::Aborted>(likeliest().reason);
  return echo && deserter_ && nodes.any(&NodeState::bootstrapped);
}

bool FailureJudge::settled(const Membership& nodes) const {
  const Cause& best = likeliest();
  if (best.kind == Kind::kFailure && best.exit && best.exit->by_force() &&
      best.standing != Standing::kLostPeer && best.standing != Standing::kPartlyLost)
    return true;
  if (examined_by_ != kNever) return false;
  if (explained_by_deserter(nodes) || nodes.all(&NodeState::all_exited)) return true;
  if (nodes.any(best.standing == Standing::kClosedFirst ? &NodeState::closed_first
                                                        : &NodeState::closing))
    return false;
  return best.kind != Kind::kVictim || nodes.any(&NodeState::left_early);
}

Cause FailureJudge::verdict(const Membership& nodes) const {
  if (explained_by_deserter(nodes)) return *deserter_;
  Cause cause = likeliest();
  Strings& rivals = cause.candidates;
  if (cause.kind == Kind::kVictim) rivals = nodes.collect(&NodeRecord::closing);
  const bool beyond_doubt = cause.standing == Standing::kClosedFirst &&
                            !looks_like_victim(cause.exit, last_words_of(cause));
  if (!beyond_doubt && (cause.kind == Kind::kVictim || nodes.any(&NodeState::left_early))) {
    cause.left_early = nodes.collect(&NodeRecord::left_early);
  }
  for (const Cause& other : failures_) {
    const bool alike = other.exit == cause.exit && has_traceback(other.tail) &&
                       error_line(other.tail) == error_line(cause.tail);
    const bool close = other.suspicion > cause.suspicion - clear_lead(cause.standing);
    if (other.process != cause.process && close && !alike && cause.left_early.empty())
      rivals.push_back(other.name);
  }
  if (!rivals.empty()) rivals.insert(rivals.begin(), cause.name);
  for (Strings* names : {&rivals, &cause.left_early})
    names->resize(std::min(names->size(), kMaxNames));
  return cause;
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
    case Phase::kSettling:
      if (now >= examined_by_ || nodes.all(&NodeState::examined)) examined_by_ = kNever;
      return now >= deadline_ || settled(nodes) ? std::optional(verdict(nodes)) : std::nullopt;
    case Phase::kInspecting: break;
  }
  if (now < deadline_ && !nodes.all(&NodeState::inspected)) return std::nullopt;
  rank_findings(findings_);
  findings_.resize(std::min(findings_.size(), kMaxStuckShown));
  return findings_.empty() ? failures_.front() : findings_.front().cause;
}

}  // namespace psrun

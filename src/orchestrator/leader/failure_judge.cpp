#include "orchestrator/leader/failure_judge.hpp"

#include "orchestrator/blame.hpp"

namespace psrun {
namespace {

using Kind = Cause::Kind;

constexpr Duration kInspectionWait = 3s;

/// Ranks that all leave without finalising, at about the same time, have harmed nobody.
constexpr Duration kDeserterWait = 1s;

constexpr std::size_t kMaxStuckShown = 64;

}  // namespace

std::optional<Cause> FailureJudge::weigh(Time now, const Cause& failure, const Membership& nodes) {
  if (phase_ == Phase::kInspecting) return std::nullopt;
  if (failure.kind == Kind::kDeserter) {
    if (!deserter_) deserter_ = failure;
    return std::nullopt;
  }
  if (failure.kind != Kind::kHang && failure.kind != Kind::kVictim) return failure;
  if (failure.kind == Kind::kVictim && deserter_ && nodes.any(&NodeState::bootstrapped))
    return deserter_;
  // While settling, a hang is explained: a peer has failed.
  if (phase_ == Phase::kSettling) return std::nullopt;
  suspect_ = failure;
  phase_ = failure.kind == Kind::kHang ? Phase::kInspecting : Phase::kSettling;
  deadline_ = after(now, failure.kind == Kind::kHang ? kInspectionWait : settle_);
  return std::nullopt;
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
      return now >= deadline_ || nodes.all(&NodeState::all_exited) ? suspect_ : std::nullopt;
    case Phase::kInspecting: break;
  }
  if (now < deadline_ && !nodes.all(&NodeState::inspected)) return std::nullopt;
  rank_findings(findings_);
  findings_.resize(std::min(findings_.size(), kMaxStuckShown));
  return findings_.empty() ? suspect_ : findings_.front().cause;
}

}  // namespace psrun

#include "orchestrator/leader/failure_judge.hpp"

#include "orchestrator/blame/blame.hpp"
#include "orchestrator/blame/last_words.hpp"

namespace psrun {

using Kind = Cause::Kind;

namespace {

constexpr Duration kExaminationWait = 1s;
constexpr Duration kInspectionWait = 3s;

/// Ranks that all leave without finalising, at about the same time, have harmed nobody.
constexpr Duration kDeserterWait = 1s;

constexpr std::size_t kMaxStuckShown = 64;
constexpr std::size_t kMaxNames = 8;

bool beyond_doubt(const Cause& cause) {
  return cause.close_order == CloseOrder::kClosedFirst &&
         !looks_like_victim(cause.exit, last_words_of(cause));
}

/// Whether `other` may as well have been the first to fail.
bool is_rival(const Cause& cause, const Cause& other) {
  const bool unconnected = std::max(cause.close_order, other.close_order) == CloseOrder::kNoSign;
  const bool alike = other.exit == cause.exit && error_line(other.tail) == error_line(cause.tail) &&
                     (has_traceback(other.tail) || (unconnected && !other.tail.empty()));
  // A small lead rests on words alone, which do not settle what the kernel leaves in doubt.
  const bool in_doubt = std::min(cause.close_order, other.close_order) != CloseOrder::kNoSign &&
                        cause.close_order != CloseOrder::kClosedFirst;
  const int clear_lead = in_doubt ? 5 : 3;
  // If the likeliest is a victim too, no lead clears one that let go of its peers.
  const bool let_go = cause.kind == Kind::kVictim && other.close_order >= CloseOrder::kClosed;
  return other.process != cause.process && !alike &&
         (let_go || other.suspicion > cause.suspicion - clear_lead);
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
  if (phase_ == Phase::kSettling) learn_from(failure);
}

/// A runtime's words for a lost peer need not be known beforehand: its plain victims show them.
void FailureJudge::learn_from(const Cause& failure) {
  const bool plain_victim =
      failure.close_order == CloseOrder::kLostPeer && has_traceback(failure.tail);
  const bool news = plain_victim && victims_errors_.insert(error_line(failure.tail)).second;
  for (Cause& known : failures_) {
    if ((news || known.process == failure.process) && known.close_order != CloseOrder::kLostPeer &&
        victims_errors_.contains(error_line(known.tail)))
      discount_words(known);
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
      !has_lost_peer(best.close_order))
    return true;
  if (examined_by_ != kNever) return false;
  if (explained_by_deserter(nodes) || nodes.all(&NodeState::all_exited)) return true;
  if (nodes.any(beyond_doubt(best) ? &NodeState::closed_first : &NodeState::closing)) return false;
  return best.kind != Kind::kVictim || nodes.any(&NodeState::left_early);
}

Cause FailureJudge::verdict(const Membership& nodes) const {
  if (explained_by_deserter(nodes)) return *deserter_;
  Cause cause = likeliest();
  Strings& rivals = cause.candidates;
  if (cause.kind == Kind::kVictim) rivals = nodes.collect(&NodeRecord::closing);
  if (!beyond_doubt(cause) && (cause.kind == Kind::kVictim || nodes.any(&NodeState::left_early))) {
    cause.left_early = nodes.collect(&NodeRecord::left_early);
  }
  for (const Cause& other : failures_) {
    if (cause.left_early.empty() && is_rival(cause, other)) rivals.push_back(other.name);
  }
  if (!rivals.empty()) rivals.insert(rivals.begin(), cause.name);
  for (Strings* names : {&rivals, &cause.left_early})
    names->resize(std::min(names->size(), kMaxNames));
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

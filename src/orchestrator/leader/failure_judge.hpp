#pragma once

#include "orchestrator/blame/suspects.hpp"
#include "orchestrator/leader/membership.hpp"

namespace psrun {

/// Names the cause among one attempt's failures.
///
///  watching    nothing has failed, or a rank has left early and may have harmed nobody.
///  settling    something has failed. Every node examines its processes, and the verdict waits for
///              any that may turn out to have failed first.
///  inspecting  a process hangs, or ranks have timed out: every node looks at its own, and the
///  likeliest one is named.
class FailureJudge {
 public:
  enum class Phase : std::uint8_t { kWatching, kSettling, kInspecting };

  explicit FailureJudge(Duration settle) : settle_(settle) {}

  /// A failure that is known already takes the new evidence.
  void weigh(Time now, const Cause& failure);
  void add(const std::vector<Finding>& findings);

  /// Gives the cause, once it is known.
  std::optional<Cause> advance(Time now, const Membership& nodes);
  Time next_deadline() const { return std::min({deadline_, examined_by_, absentees_due_}); }

  /// While settling: the best that can be said now.
  Cause verdict(const Membership& nodes) const;

  Phase phase() const { return phase_; }
  /// Something has failed, and every node has examined its processes or has had its time to.
  bool has_first_evidence() const { return phase_ == Phase::kSettling && examined_by_ == kNever; }
  /// While inspecting: the limit that the first process passed, or 0 after a timeout.
  Duration hang_limit() const;
  bool knows(ProcessId process) const { return places_.contains(process); }
  const std::vector<Finding>& findings() const { return findings_; }

 private:
  Suspects suspects(const Membership& nodes) const;
  bool explained_by_deserter(const Suspects& suspects, const Membership& nodes) const;
  bool is_settled(const Suspects& suspects, const Membership& nodes) const;
  std::optional<Cause> settle(Time now, const Membership& nodes);
  Cause absent_rank(const Membership& nodes) const;

  Duration settle_;
  Phase phase_ = Phase::kWatching;
  Time deadline_ = kNever;
  Time examined_by_ = kNever;
  std::vector<Cause> failures_;  ///< In the order of their arrival.
  std::unordered_map<ProcessId, std::size_t> places_;
  Time absentees_due_ = kNever;  ///< Set once a rank has timed out.
  std::optional<Cause> deserter_;
  std::vector<Finding> findings_;
};

}  // namespace psrun

#pragma once

#include "orchestrator/leader/membership.hpp"

namespace psrun {

/// Names the cause among one attempt's failures.
///
///  watching    nothing has failed, or a rank has left early and may have harmed nobody.
///  settling    the only failures so far look like victims: wait for the culprit.
///  inspecting  a process hangs: every node looks at its own, and the likeliest one is named.
class FailureJudge {
 public:
  enum class Phase : std::uint8_t { kWatching, kSettling, kInspecting };

  explicit FailureJudge(Duration settle) : settle_(settle) {}

  // Each of these gives the cause, once it is known.
  std::optional<Cause> weigh(Time now, const Cause& failure, const Membership& nodes);
  std::optional<Cause> advance(Time now, const Membership& nodes);
  Time next_deadline() const { return deadline_; }

  void add(const std::vector<Finding>& findings);

  Phase phase() const { return phase_; }
  const std::optional<Cause>& suspect() const { return suspect_; }
  const std::vector<Finding>& findings() const { return findings_; }

 private:
  Duration settle_;
  Phase phase_ = Phase::kWatching;
  Time deadline_ = kNever;
  std::optional<Cause> suspect_;  ///< The first victim, or the process that hung first.
  std::optional<Cause> deserter_;
  std::vector<Finding> findings_;
};

}  // namespace psrun

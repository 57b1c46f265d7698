#include "sim/verdict_checks.hpp"

#include <csignal>

namespace psrun::sim {

using Story = Scenario::Story;

void check_cause(Facts& seen, const Cause& cause) {
  if (cause.kind != Cause::Kind::kFailure && cause.kind != Cause::Kind::kVictim) return;
  if (std::holds_alternative<reason::Absent>(cause.reason))
    return seen.expect(seen.scenario.cascade == Scenario::Cascade::kTimeout,
                       "a rank is absent only if its peers have timed out");
  const Facts::Run& run = seen.runs[cause.process];
  if (run.complained || (run.saving && std::holds_alternative<reason::CutShort>(cause.reason)))
    return;
  seen.expect(run.exit && !run.exit->ok(), "the cause has really failed");
  // Only a bad status while shutting down after success can be held against a stopped process.
  seen.expect(!run.signalled || (cause.exit && cause.exit->signal == 0 &&
                                 (!run.trainer || !seen.scenario.spec.end_with.empty())),
              "the cause is never a process that psrun stopped");
}

void check_success(Facts& seen, const Outcome& outcome) {
  const JobSpec& spec = seen.scenario.spec;
  const auto succeeded = [](const Facts::Run& run) {
    return run.trainer && !run.signalled && !run.complained && run.exit == ExitStatus();
  };
  if (seen.scenario.survives)
    return seen.expect(seen.any_finished, "success means that some trainer has done all the work");
  int failed = seen.planned(1);
  for (const auto& [id, run] : seen.runs) {
    seen.expect(!run.cut_short, "no success if a server was killed while it saved");
    failed -= succeeded(run) ? 1 : 0;
  }
  if (!spec.end_with.empty())
    return seen.expect(succeeded(seen.runs[seen.planned(0) + 1]),
                       "success means that --end_with exited 0");
  seen.expect(failed <= spec.recovery.tolerated && failed < seen.planned(1),
              "success means that every trainer exited 0, but for those that are tolerated");
  if (seen.scenario.story != Story::kChaos) {
    seen.expect(failed == std::ranges::count_if(outcome.records, &ProcessRecord::tolerated),
                "a tolerated failure is recorded");
  }
}

void check_story(Facts& seen, const Outcome& outcome) {
  const int named = outcome.cause ? outcome.cause->process : kNoProcess;
  switch (seen.scenario.story) {
    case Story::kHarmless:
      return seen.expect(!outcome.cause, "a short outage does not end the job");
    case Story::kRecovery: return seen.expect(!outcome.cause, "restarts cure what they can");
    case Story::kCascade:
      seen.expect(named == seen.scenario.culprit, "the culprit is named, not a victim");
      return seen.expect(outcome.cause && outcome.cause->candidates.empty(),
                         "clear evidence leaves no doubt");
    case Story::kStop:
      return seen.expect(outcome.exit_code() == 128 + SIGTERM, "a stop request is the cause");
    case Story::kHang:
      seen.expect(
          outcome.cause && seen.scenario.stuck_on_disk ==
                               std::holds_alternative<reason::StuckOnDisk>(outcome.cause->reason),
          "a disk is blamed if, and only if, it is at fault");
      return seen.expect(named == seen.scenario.culprit && outcome.exit_code() == kExitTimedOut,
                         "the process that the others wait for is named");
    case Story::kSurvival:
      return seen.expect(!outcome.cause && outcome.attempts == 1, "survivors need no new attempt");
    case Story::kChaos:
    case Story::kResize:
    case Story::kFailover: return;
  }
}

}  // namespace psrun::sim

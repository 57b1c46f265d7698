// Single decisions of the leader. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include "orchestrator/leader/coordinator.hpp"
#include "orchestrator/leader/policies.hpp"
#include "report/report.hpp"
#include "unit/core/jobs.hpp"

namespace psrun {
namespace {

Report hello_from(NodeId node, const JobSpec& spec, int rank) {
  return {.node = node, .sequence = 1, .hello = Hello{describe_job(spec), rank, "10.0.0.9", "n"}};
}

TEST(Coordinator, AReplayedReportDoesNotKeepANodeAlive) {
  const JobSpec spec = job_of(1, 1, 2);
  Actions out;
  Coordinator coordinator(spec, 1, "job", 0s, out);
  coordinator.step(0s, event::Reported{"own", hello_from(1, spec, 0)});
  Time now = 0s;
  for (; now == 0s || coordinator.route_to(1); now += 100ms) {
    ASSERT_LT(now, spec.timeouts.node + 1s);
    coordinator.step(now, event::Reported{"other", hello_from(2, spec, 1)});
    coordinator.step(now, event::Tick{});
  }
  EXPECT_GT(now, spec.timeouts.node);
}

TEST(Coordinator, AFailureFromAnEarlierAttemptEndsNothing) {
  JobSpec spec = job_of(1, 1);
  spec.recovery.max_restarts = 1;
  Actions out;
  Coordinator coordinator(spec, 1, "job", 0s, out);
  Report report = hello_from(1, spec, 0);
  report.offer = imagine_roster(spec, {})[0];
  const auto latest = [&] {
    return std::get<Directive>(std::get<action::SendToNode>(out.back()).message);
  };
  const auto tell = [&](Time now, NodeState state, std::vector<Cause> failures) {
    ++report.sequence;
    report.state = state;
    report.failures = std::move(failures);
    coordinator.step(now, event::Reported{"own", report});
    while (coordinator.next_deadline() <= now) coordinator.step(now, event::Tick{});
  };
  const Cause failure{.kind = Cause::Kind::kFailure, .status = 3};
  tell(0s, {.offered = true}, {});
  tell(1s, {.offered = true, .has_plan = true, .gone = true}, {failure});
  ASSERT_EQ(latest().attempt, 1);
  tell(5s, {.attempt = 1, .offered = true}, {});
  ASSERT_EQ(latest().order, Order::kRun);
  tell(6s, {.offered = true, .has_plan = true, .gone = true}, {failure});
  EXPECT_EQ(latest().order, Order::kRun);
}

TEST(Membership, NamesAFewOfThoseMissingAndCountsTheRest) {
  const JobSpec spec = job_of(1, 1, 13);
  Membership nodes(spec, 1);
  nodes.admit(hello_from(1, spec, 0), true);
  const std::string words = notice_of(job_event::Waiting{nodes.missing()}, spec).text;
  EXPECT_TRUE(words.starts_with("waiting for 10.0.0.2, ") &&
              words.ends_with("10.0.0.11 and 2 more"))
      << words;
}

TEST(FailureJudge, WaitsForTheCulpritButNotForEver) {
  const JobSpec spec = job_of(1, 1);
  Membership nodes(spec, 1);
  nodes.admit(hello_from(1, spec, 0), true);
  FailureJudge judge(5s);
  EXPECT_FALSE(judge.weigh(1s, {.kind = Cause::Kind::kVictim, .process = 1}, nodes));
  EXPECT_FALSE(judge.weigh(2s, {.kind = Cause::Kind::kHang, .process = 0}, nodes));
  EXPECT_FALSE(judge.advance(2s, nodes));
  EXPECT_EQ(judge.next_deadline(), 6s);
  EXPECT_EQ(judge.advance(6s, nodes).value_or(Cause()).process, 1);
}

TEST(FenceCollector, WaitsOnlyForNodesThatHaveRanks) {
  const JobSpec spec = job_of(0, 2, 3);
  const Plan plan = make_plan(spec, imagine_roster(spec, {}));
  FenceCollector fences;
  EXPECT_FALSE(fences.enter({1, {{"a", "1"}}}, plan));
  EXPECT_EQ(fences.news_for({}), nullptr);
  ASSERT_TRUE(fences.enter({1, {{"b", "2"}}}, plan));
  EXPECT_EQ(fences.news_for({})->entries.size(), 2U);
  EXPECT_EQ(fences.news_for({.fence_passed = 1}), nullptr);
}

TEST(Policies, OnlyATrainersOwnFailureRestartsItAlone) {
  JobSpec spec = job_of(1, 1);
  const Plan plan = make_plan(spec, imagine_roster(spec, {}));
  const Cause of_trainer{.kind = Cause::Kind::kFailure, .process = 1};
  EXPECT_TRUE(policy::new_attempt_can_cure(spec, of_trainer));
  EXPECT_FALSE(policy::restarts_alone(spec, plan, of_trainer));
  spec.recovery.trainer_only = true;
  EXPECT_FALSE(policy::new_attempt_can_cure(spec, of_trainer));
  EXPECT_TRUE(policy::restarts_alone(spec, plan, of_trainer));
  EXPECT_FALSE(policy::restarts_alone(spec, plan, {.kind = Cause::Kind::kFailure, .process = 0}));
  EXPECT_FALSE(policy::restarts_alone(spec, plan, {.kind = Cause::Kind::kHang, .process = 1}));
}

}  // namespace
}  // namespace psrun

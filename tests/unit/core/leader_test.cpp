// Single decisions of the leader. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include "orchestrator/leader/coordinator.hpp"
#include "orchestrator/leader/elastic/seating.hpp"
#include "orchestrator/leader/fixed_ranks.hpp"
#include "orchestrator/leader/restart_policy.hpp"
#include "orchestrator/leader/results.hpp"
#include "report/report.hpp"
#include "unit/core/leader.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

Report hello_from(NodeId node, const JobSpec& spec, int rank) {
  return {.node = node, .sequence = 1, .hello = Hello{describe_job(spec), rank, "10.0.0.9", "n"}};
}

TEST(Coordinator, AReplayedReportDoesNotKeepANodeAlive) {
  const JobSpec spec = job_of(1, 1, 2);
  Actions out;
  Coordinator coordinator(spec, {.id = 1}, "job", 0s, out);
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
  Coordinator coordinator(spec, {.id = 1}, "job", 0s, out);
  Report report = hello_from(1, spec, 0);
  report.offer = imagine_roster(spec, {})[0];
  const auto latest = [&] {
    return std::get<Directive>(std::get<action::SendToNode>(out.back()).message);
  };
  const auto tell = [&](Time now, NodeState state, std::vector<Cause> failures) {
    ++report.sequence;
    report.state = std::move(state);
    report.failures = std::move(failures);
    coordinator.step(now, event::Reported{"own", report});
    while (coordinator.next_deadline() <= now) coordinator.step(now, event::Tick{});
  };
  const Cause failure{.kind = Cause::Kind::kFailure, .status = 3};
  tell(0s, {.offered = true}, {});
  tell(1s, {.offered = true, .has_plan = true, .gone = true, .examined = true}, {failure});
  ASSERT_EQ(latest().attempt, 1);
  tell(5s, {.attempt = 1, .offered = true}, {});
  ASSERT_EQ(latest().order, Order::kRun);
  tell(6s, {.offered = true, .has_plan = true, .gone = true}, {failure});
  EXPECT_EQ(latest().order, Order::kRun);
}

TEST(Coordinator, WithoutASecretANodeTooManyLearnsNothingAndFailsNothing) {
  const JobSpec spec = job_of(1, 1, 2);
  Actions out;
  Coordinator coordinator(spec, {.id = 1, .gate = {.keys_are_public = true}}, "job", 0s, out);
  coordinator.step(0s, event::Reported{"own", hello_from(1, spec, 0)});
  coordinator.step(0s, event::Reported{"other", hello_from(2, spec, 1), "10.0.0.2"});
  coordinator.step(0s, event::Reported{"third", hello_from(3, job_of(1, 5, 2), 1), "10.0.0.3"});
  const auto latest = [&] {
    return std::get<Directive>(std::get<action::SendToNode>(out.back()).message);
  };
  EXPECT_TRUE(std::holds_alternative<reason::TooMany>(latest().refusal.value_or(Reason())));
  coordinator.step(0s, event::Tick{});
  EXPECT_TRUE(latest().position && !latest().cause);
}

TEST(History, OnlyTheLastHundredCausesKeepTheirCommandAndTail) {
  const auto whole = std::make_shared<Cause>(Cause{.name = "p0", .command = {"a"}, .tail = {"b"}});
  History history(115, {.cause = whole});
  shorten_old_causes(history);
  for (std::size_t attempt = 0; attempt < history.size(); ++attempt) {
    const Cause& cause = *history[attempt].cause;
    EXPECT_EQ(cause.name, "p0");
    EXPECT_EQ(cause.command.size() + cause.tail.size(), attempt < 15 ? 0U : 2U) << attempt;
  }
}

TEST(FixedRanks, NamesAFewOfThoseMissingAndCountsTheRest) {
  const JobSpec spec = job_of(1, 1, 13);
  Leader leader{spec};
  FixedRanks ranks(leader.view);
  ranks.admit(hello_from(1, spec, 0));
  const std::string words = notice_of(job_event::Waiting{ranks.missing()}, spec).text;
  EXPECT_TRUE(words.starts_with("waiting for 10.0.0.2, ") &&
              words.ends_with("10.0.0.11 and 2 more"))
      << words;
}

TEST(FixedRanks, AReplacementWaitsUntilASilentNodeHasStoppedItsProcesses) {
  const JobSpec spec = job_of(1, 1, 2);
  Leader leader{spec};
  FixedRanks ranks(leader.view);
  ranks.admit(hello_from(1, spec, 0));
  ranks.admit(hello_from(2, spec, 1));
  leader.now = 40s;
  ASSERT_EQ(ranks.find_losses().size(), 1U);
  EXPECT_GT(std::get<NodeRecord*>(ranks.admit(hello_from(3, spec, 1)))->busy_until,
            40s + spec.timeouts.grace);
}

TEST(FixedRanks, ASecondPsrunOfOneHostIsRefusedOnlyOnceTheFirstIsHeardAgain) {
  const JobSpec spec = job_of(1, 1, 2);
  for (const std::optional<int> rank : {std::optional(1), std::optional<int>()}) {
    Leader leader{spec};
    FixedRanks ranks(leader.view);
    ranks.admit(hello_from(1, spec, 0));
    const Hello hello{describe_job(spec), rank, "10.0.0.2", "follower"};
    Report report{.node = 2, .hello = hello};
    NodeRecord& first = *std::get<NodeRecord*>(ranks.admit(report));
    report.node = 3;
    for (int asked = 0; asked < 2; ++asked)
      EXPECT_EQ(std::get<NodeRecord*>(ranks.admit(report)), nullptr);
    ++first.sequence;
    EXPECT_TRUE(std::holds_alternative<Reason>(ranks.admit(report)));
  }
}

class SeatingTest : public testing::Test {
 protected:
  static JobSpec elastic_job() {
    JobSpec spec = job_of(1, 1, 3);
    spec.cluster.min_nodes = 1;
    return spec;
  }
  NodeRecord& add(int host, std::optional<int> rank = std::nullopt) {
    const Hello hello{describe_job(spec_), rank, cat("10.0.0.", host), cat(host)};
    return seating_.enlist(next_id_++, hello, 0s);
  }
  std::string seat(Time now = 0s) {
    const std::vector<NodeRecord*> line = seating_.line_up(now);
    seating_.unseat_all();
    seating_.reseat(line);
    std::string names;
    for (const NodeRecord* node : line) names += node->name;
    return names;
  }

  JobSpec spec_ = elastic_job();
  Membership nodes_{spec_.timeouts, 1};
  Seating seating_{spec_.cluster, 1, nodes_};
  NodeId next_id_ = 1;
};

TEST_F(SeatingTest, AReplacementThatClaimsARankGoesInBetween) {
  add(9, 0);
  add(2, 2);
  NodeRecord& middle = add(3, 1);
  add(4, 1);
  EXPECT_EQ(seat(), "932");
  middle.present = false;
  EXPECT_EQ(seat(), "942");
}

TEST_F(SeatingTest, NoSparePassesANodeThatIsAboutToAnswer) {
  add(1, 0);
  NodeRecord& slow = add(2, 1);
  add(3, 2);
  add(4, 3);
  slow.cut_off = true;
  EXPECT_EQ(seating_.line_up(2s).size(), 2U);
  slow.cut_off = false;
  EXPECT_EQ(seat(2s), "123");
}

TEST_F(SeatingTest, ANodeThatNeverAnswersGivesWayToASpare) {
  add(1, 0);
  add(2, 1).cut_off = true;
  add(3, 2);
  add(4, 3);
  EXPECT_EQ(seat(3s), "134");
}

TEST_F(SeatingTest, AHostIsSetAsideUntilItsStrikesHaveAged) {
  add(1, 0);
  NodeRecord& flapping = add(2);
  for (const Time at : {0min, 4min, 8min}) seating_.strike(at, flapping);
  flapping.present = false;
  add(2);
  EXPECT_EQ(seat(9min), "1");
  EXPECT_EQ(seat(10min), "12");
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

class RestartPolicy : public testing::Test, protected Leader {
 protected:
  using enum policy::Remedy;

  /// A server, and three trainers.
  RestartPolicy() : Leader{job_of(1, 3)} {
    record.plan = std::make_shared<Plan>(make_plan(spec, imagine_roster(spec, {})));
    attempt.phase = JobPhase::kRunning;
  }

  const Cause of_server_{.kind = Cause::Kind::kFailure, .process = 0};
  const Cause of_trainer_{.kind = Cause::Kind::kFailure, .process = 2, .name = "trainer.1"};
};

TEST_F(RestartPolicy, AProcessIsRestartedAloneOnlyIfItsRoleMayBeAndARestartIsLeft) {
  spec.recovery = {.max_restarts = 1};
  EXPECT_TRUE(policy::new_attempt_can_cure(spec, of_trainer_));
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kNone);
  spec.recovery.restart = "trainer";
  EXPECT_FALSE(policy::new_attempt_can_cure(spec, of_trainer_));
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kRestartAlone);
  EXPECT_EQ(policy::remedy_for(view, of_server_, true), kNone);
  spec.recovery.restart = "process";
  EXPECT_EQ(policy::remedy_for(view, of_server_, true), kRestartAlone);
  record.restarts_used = 1;
  EXPECT_EQ(policy::remedy_for(view, of_server_, true), kNone);
  EXPECT_FALSE(policy::is_one_exit(*record.plan, {.kind = Cause::Kind::kHang, .process = 1}));
}

TEST_F(RestartPolicy, AServerWhoseRowsHaveOtherCopiesEndsNoAttempt) {
  spec.roles[0].builtin = true;
  spec.replicas = 2;
  EXPECT_EQ(policy::remedy_for(view, of_server_, true), kNone);
  EXPECT_EQ(policy::remedy_for(view, of_server_, false), kTolerate);
  spec.recovery.max_restarts = 1;
  EXPECT_EQ(policy::remedy_for(view, of_server_, false), kRestartAlone);
}

TEST_F(RestartPolicy, ToleranceLeavesOneTrainerAndTheOneThatEndsTheJob) {
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kNone);
  spec.recovery.tolerated = 9;
  EXPECT_EQ(policy::remedy_for(view, of_server_, true), kNone);
  record.tolerated = 1;
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kTolerate);
  record.tolerated = 2;
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kNone);
  record.tolerated = 0;
  spec.end_with = "trainer.1";
  EXPECT_EQ(policy::remedy_for(view, of_trainer_, true), kNone);
}

}  // namespace
}  // namespace psrun

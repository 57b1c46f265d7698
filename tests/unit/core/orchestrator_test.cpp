// Single decisions. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include <csignal>

#include "orchestrator/coordinator.hpp"
#include "orchestrator/crew.hpp"
#include "orchestrator/wire.hpp"
#include "sim/scenario.hpp"
#include "unit/core/jobs.hpp"

namespace psrun {
namespace {

constexpr ProcessId kServer = 0;
constexpr ProcessId kTrainer = 1;

class CrewTest : public testing::Test {
 protected:
  CrewTest() { crew_.advance(0s, out_); }

  NodeState state() const {
    NodeState state;
    crew_.describe(state);
    return state;
  }
  std::vector<Cause> failures() const {
    Report report;
    crew_.describe(report);
    return report.failures;
  }

  JobSpec spec_ = job_of(1, 1);
  Crew crew_{spec_, std::make_shared<Plan>(make_plan(spec_, imagine_roster(spec_, {}))), 0, 0};
  NodeActions out_;
};

TEST_F(CrewTest, NeedsNoWakeUpWhileAllIsWell) {
  crew_.advance(1s, out_);
  EXPECT_EQ(crew_.next_deadline(), kNever);
}

TEST_F(CrewTest, ATrainerThatExits0OnSigtermHasNotFinishedItsWork) {
  crew_.stop(1s, Crew::Who::kTrainers, 5s, false, out_);
  crew_.on(2s, event::Exited{kTrainer, {}}, out_);
  EXPECT_FALSE(state().awaited_done);
  EXPECT_TRUE(state().trainers_gone);
  EXPECT_TRUE(failures().empty());
}

TEST_F(CrewTest, AGroupThatOutlivesItsLeaderGetsTheWholeGrace) {
  crew_.stop(1s, Crew::Who::kTrainers, 5s, false, out_);
  crew_.on(1s, event::Exited{kTrainer, {.signal = SIGTERM}, "", true}, out_);
  crew_.advance(1s, out_);
  EXPECT_FALSE(state().trainers_gone);
  ASSERT_EQ(crew_.next_deadline(), 6s);
  crew_.advance(6s, out_);
  EXPECT_EQ(std::get<action::Signal>(out_.back()).signal, SIGKILL);
}

TEST_F(CrewTest, GivesUpOnWhatOutlivesSigkill) {
  crew_.kill(1s, out_);
  crew_.advance(1s, out_);
  crew_.advance(crew_.next_deadline(), out_);
  EXPECT_FALSE(crew_.anything_alive());
}

TEST_F(CrewTest, Status143IsAFailureOnlyBeforeTheWorkIsDone) {
  crew_.on(1s, event::Exited{kTrainer, {143}}, out_);
  crew_.wind_down();
  crew_.on(1s, event::Exited{kServer, {143}}, out_);
  ASSERT_EQ(failures().size(), 1U);
  EXPECT_EQ(failures()[0].name, "trainer.0");
}

TEST_F(CrewTest, AStackDumpIsNoSignOfLife) {
  spec_.timeouts.stall = 2s;
  crew_.inspect(3s, out_);
  crew_.on(3s, event::Printed{kTrainer}, out_);
  crew_.on(3s, event::Inspected{{{kServer, "S"}, {kTrainer, "S"}}}, out_);
  Report report;
  crew_.describe(report);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].silent, 3s);
}

Report hello_from(NodeId node, const JobSpec& spec, int rank) {
  return {.node = node, .sequence = 1, .hello = Hello{describe_job(spec), rank, "10.0.0.9", "n"}};
}

TEST(Coordinator, AReplayedReportDoesNotKeepANodeAlive) {
  const JobSpec spec = job_of(1, 1, 2);
  Coordinator coordinator(spec, 1, "job", 0s);
  coordinator.step(0s, event::Reported{"own", hello_from(1, spec, 0)});
  Time now = 0s;
  for (; now == 0s || coordinator.route_to(1); now += 100ms) {
    ASSERT_LT(now, spec.timeouts.node + 1s);
    coordinator.step(now, event::Reported{"other", hello_from(2, spec, 1)});
    coordinator.step(now, Tick{});
  }
  EXPECT_GT(now, spec.timeouts.node);
}

TEST(Coordinator, AFailureFromAnEarlierAttemptEndsNothing) {
  JobSpec spec = job_of(1, 1);
  spec.recovery.max_restarts = 1;
  Coordinator coordinator(spec, 1, "job", 0s);
  Report report = hello_from(1, spec, 0);
  report.offer = imagine_roster(spec, {})[0];
  Directive latest;
  const auto tell = [&](Time now, NodeState state, std::vector<Cause> failures) {
    ++report.sequence;
    report.state = state;
    report.failures = std::move(failures);
    coordinator.step(now, event::Reported{"own", report});
    while (coordinator.next_deadline() <= now) {
      for (const Dispatch& dispatch : coordinator.step(now, Tick{})) latest = dispatch.directive;
    }
  };
  const Cause failure{.kind = Cause::Kind::kFailure, .status = 3};
  tell(0s, {.offered = true}, {});
  tell(1s, {.offered = true, .has_plan = true, .gone = true}, {failure});
  ASSERT_EQ(latest.attempt, 1);
  tell(5s, {.attempt = 1, .offered = true}, {});
  ASSERT_EQ(latest.order, Order::kRun);
  tell(6s, {.offered = true, .has_plan = true, .gone = true}, {failure});
  EXPECT_EQ(latest.order, Order::kRun);
}

Report full_report() {
  const Cause cause{.status = 3, .reason = "why", .command = {"a", "\xff\n"}, .tail = {"\x1b[2Jx"}};
  return {.node = ~0ULL,
          .sequence = 7,
          .state = {.attempt = 2, .gone = true},
          .offer = Offer{"10.0.0.1", "a", {{1}, {2}}},
          .ending = cause,
          .findings = {{cause, "S"}},
          .records = {{.process = 1, .exit = ExitStatus{3}, .cpu = 5ms}},
          .fence = Fence{1, {{"k", "v w"}}}};
}

TEST(Wire, KeepsCommandsExactAndMakesOtherTextHarmless) {
  const Report report = std::get<Report>(decode_from_node(encode(full_report())));
  EXPECT_EQ(report.node, ~0ULL);
  EXPECT_EQ(report.state, full_report().state);
  EXPECT_EQ(report.ending->command, full_report().ending->command);
  EXPECT_EQ(report.ending->tail, Strings{"x"});
  EXPECT_EQ(report.records.at(0).cpu, 5ms);
}

TEST(Wire, NoFailureCanCarryStatus0) {
  Report report = full_report();
  report.ending->status = 0;
  EXPECT_EQ(decode_from_node(encode(report)).index(), 0U);
}

TEST(Wire, ARosterMustFitTheJob) {
  const JobSpec spec = job_of(1, 2, 2);
  const std::string bytes = DirectiveEncoder().encode(
      {.plan = std::make_shared<Plan>(make_plan(spec, imagine_roster(spec, {})))});
  EXPECT_EQ(std::get<Directive>(decode_from_leader(bytes, spec)).plan->processes.size(), 3U);
  EXPECT_EQ(decode_from_leader(bytes, job_of(1, 3, 2)).index(), 0U);
}

TEST(Wire, ADamagedMessageIsDroppedOrIsAValidOne) {
  sim::Random random(4);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string bytes = encode(full_report());
    bytes[random.below(static_cast<int>(bytes.size()))] = "0919-[],\"\\e{"[random.below(12)];
    const auto message = decode_from_node(bytes);
    const auto* report = std::get_if<Report>(&message);
    if (report == nullptr) continue;
    ++accepted;
    ASSERT_EQ(encode(std::get<Report>(decode_from_node(encode(*report)))), encode(*report));
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 1500);
}

}  // namespace
}  // namespace psrun

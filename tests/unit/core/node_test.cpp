// Single decisions of a node. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include <csignal>

#include "orchestrator/launcher.hpp"
#include "report/report.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

constexpr ProcessId kServer = 0;
constexpr ProcessId kTrainer = 1;

class ProcessSetTest : public testing::Test {
 protected:
  ProcessSetTest() { set_.advance(0s); }

  NodeState state() const {
    NodeState state;
    set_.describe(state);
    return state;
  }
  std::vector<Cause> failures() const {
    Report report;
    set_.describe(report);
    return report.failures;
  }

  JobSpec spec_ = job_of(1, 1);
  Plan plan_ = make_plan(spec_, imagine_roster(spec_, {}));
  Actions out_;
  ProcessSet set_{spec_, plan_, 0, 0, out_};
};

TEST(Node, KillsItsProcessesOnHearingThatItHasLostItsSeat) {
  JobSpec spec = job_of(0, 2, 2);
  spec.cluster.min_nodes = 1;
  const Roster roster = imagine_roster(spec, {});
  Actions out;
  Node node(spec, {.id = 2}, 0s, out);
  auto hear = [&, sequence = 0U](Directive directive) mutable {
    directive.leader = 1;
    directive.sequence = ++sequence;
    directive.lease = {.lease_until = 1h};
    node.step(0s, event::Heard{directive});
    node.step(0s, event::Tick{});
  };
  hear({.position = NodePosition{1, 2}});
  node.step(0s, event::PortsClaimed{roster[1]});
  hear({.position = NodePosition{1, 2},
        .order = Order::kRun,
        .plan = std::make_shared<Plan>(make_plan(spec, roster))});
  ASSERT_TRUE(node.processes()->anything_alive());
  hear({});
  EXPECT_EQ(node.processes()->all().front().stop.signal, SIGKILL);
}

TEST_F(ProcessSetTest, NeedsNoWakeUpWhileAllIsWell) {
  set_.advance(1s);
  EXPECT_EQ(set_.next_deadline(), kNever);
}

TEST_F(ProcessSetTest, ATrainerThatExits0OnSigtermHasNotFinishedItsWork) {
  set_.stopper().stop(1s, Stopper::Who::kTrainers, 5s, false);
  set_.on(2s, event::Exited{kTrainer, {}});
  EXPECT_FALSE(state().awaited_done);
  EXPECT_TRUE(state().trainers_gone);
  EXPECT_TRUE(failures().empty());
}

TEST_F(ProcessSetTest, AGroupThatOutlivesItsLeaderGetsTheWholeGrace) {
  set_.stopper().stop(1s, Stopper::Who::kTrainers, 5s, false);
  set_.on(1s, event::Exited{kTrainer, {.signal = SIGTERM}, {}, true});
  set_.advance(1s);
  EXPECT_FALSE(state().trainers_gone);
  set_.advance(set_.next_deadline());
  EXPECT_EQ(std::get<action::Signal>(out_.back()).signal, SIGTERM);
  ASSERT_EQ(set_.next_deadline(), 6s);
  set_.advance(6s);
  EXPECT_EQ(std::get<action::Signal>(out_.back()).signal, SIGKILL);
}

TEST_F(ProcessSetTest, GivesUpOnWhatOutlivesSigkill) {
  set_.stopper().kill_all(1s);
  set_.advance(1s);
  set_.advance(set_.next_deadline());
  EXPECT_FALSE(set_.anything_alive());
}

TEST_F(ProcessSetTest, WaitsLongerForTheKilledWhileARestartDependsOnThem) {
  set_.stopper().be_patient_with_the_killed(true);
  set_.stopper().kill_all(1s);
  Time now = 1s;
  for (set_.advance(now); set_.anything_alive();) set_.advance(now = set_.next_deadline());
  EXPECT_EQ(now, 91s);
}

TEST_F(ProcessSetTest, Status143IsAFailureOnlyBeforeTheWorkIsDone) {
  set_.on(1s, event::Exited{kTrainer, {143}});
  set_.wind_down();
  set_.on(1s, event::Exited{kServer, {143}});
  ASSERT_EQ(failures().size(), 1U);
  EXPECT_EQ(failures()[0].name, "trainer.0");
}

TEST_F(ProcessSetTest, AStackDumpIsNoSignOfLife) {
  spec_.timeouts.stall = 2s;
  set_.hangs().inspect(3s, 2s, out_);
  set_.on(3s, event::Printed{kTrainer});
  set_.on(3s, event::Inspected{{{kServer, "S"}, {kTrainer, "S"}}});
  Report report;
  set_.describe(report);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].silent, 3s);
}

TEST_F(ProcessSetTest, WorkOnADiskIsNoSignOfLifeAndCountsFromItsLastBreak) {
  spec_.timeouts.stall = 4s;
  const auto say = [&](Time now, const char* name, const char* operation) {
    set_.on(now, event::RoleSent{"", {.name = name, .word = Word::kDisk, .reason = operation}});
  };
  say(1s, "pserver.0", "writing a");
  say(3s, "pserver.0", "writing b");
  say(0s, "trainer.0", "reading c");
  say(3s, "trainer.0", "");
  say(3s, "trainer.0", "reading d");
  set_.hangs().inspect(4s, 4s, out_);
  set_.on(4s, event::Inspected{{{kTrainer, "D"}, {kServer, "S"}}});
  Report report;
  set_.describe(report);
  ASSERT_EQ(report.findings.size(), 2U);
  const auto stuck = std::get<reason::StuckOnDisk>(report.findings[0].cause.reason);
  EXPECT_EQ(stuck.operation, "writing b");
  EXPECT_EQ(stuck.lasted, 3s);
  EXPECT_EQ(std::get<reason::Stalled>(report.findings[1].cause.reason).silent, 4s);
}

TEST_F(ProcessSetTest, AMessageFromAnEarlierLifeIsIgnored) {
  set_.on(1s, event::RoleSent{"", {.name = "trainer.0", .restart_count = 7, .word = Word::kFail}});
  EXPECT_EQ(set_.next_deadline(), kNever);
  set_.on(1s, event::RoleSent{"", {.name = "trainer.0", .restart_count = 0, .word = Word::kFail}});
  set_.advance(set_.next_deadline());
  EXPECT_EQ(failures().size(), 1U);
}

TEST_F(ProcessSetTest, SilenceIsExcusedOnlyByWorkInAJobThatMoves) {
  spec_.timeouts.stall = 2s;
  std::int64_t cpu = 0;
  const auto run_until = [&](Time end) {
    for (Time now = set_.next_deadline(); now <= end; now = set_.next_deadline()) {
      set_.advance(now);
      set_.on(now, event::Measured{{{kTrainer, ++cpu}}});
    }
  };
  set_.on(1500ms, event::Printed{kServer});
  run_until(3400ms);
  EXPECT_TRUE(failures().empty());
  run_until(3500ms);
  EXPECT_EQ(failures().at(0).kind, Cause::Kind::kHang);
}

TEST_F(ProcessSetTest, AFailureWaitsForTheOutputInItsFilter) {
  set_.on(1s, event::Exited{kTrainer, {3}, {}, true, true});
  set_.advance(1s);
  EXPECT_TRUE(failures().empty());
  EXPECT_TRUE(state().closing);
  set_.on(1100ms, event::GroupEnded{kTrainer});
  set_.advance(1100ms);
  set_.on(1100ms, event::OutputRead{kTrainer, {"bad shard\n"}});
  EXPECT_EQ(failures().at(0).tail, Strings{"bad shard"});
}

TEST(Node, AProcessThatOutlivesSigkillCallsTheRestartOff) {
  JobSpec spec = job_of(1, 1, 2);
  spec.recovery.max_restarts = 1;
  Launcher launcher(spec, {.id = 2, .rank = 1}, "job", 0s);
  launcher.step(
      0s, event::Heard{{.leader = 1, .sequence = 1, .order = Order::kStopAll, .restarting = true}});
  launcher.step(0s, event::Swept{{77}});
  const Actions actions = launcher.step(0s, event::Tick{});
  const auto report = std::get<Report>(std::get<action::SendToLeader>(actions.back()).message);
  EXPECT_EQ(std::get<reason::Unkillable>(report.ending.value_or(Cause()).reason).pid, 77);
}

TEST(Launcher, AnAttemptThatGoesBackEndsTheJobAndNamesTheRule) {
  const JobSpec spec = job_of(0, 2, 2);
  const Roster roster = imagine_roster(spec, {});
  Launcher launcher(spec, {.id = 2, .rank = 1}, "job", 0s);
  Report last;
  int spawns = 0;
  const std::function<void(const Event&)> deliver = [&](const Event& event) {
    for (const Action& action : launcher.step(0s, event)) {
      if (const auto* sent = std::get_if<action::SendToLeader>(&action))
        last = std::get<Report>(sent->message);
      if (std::holds_alternative<action::ClaimPorts>(action))
        deliver(event::PortsClaimed{roster[1]});
      if (std::holds_alternative<action::Sweep>(action)) deliver(event::Swept{});
      if (std::holds_alternative<action::Signal>(action))
        deliver(event::Exited{1, {.signal = SIGKILL}});
      spawns += std::holds_alternative<action::Spawn>(action) ? 1 : 0;
    }
  };
  std::uint64_t sequence = 0;
  for (const int attempt : {1, 0}) {
    for (const Order order : {Order::kWait, Order::kRun}) {
      deliver(event::Heard{{.leader = 1,
                            .sequence = ++sequence,
                            .position = {{1, 2}},
                            .attempt = attempt,
                            .order = order,
                            .plan = order == Order::kRun
                                        ? std::make_shared<Plan>(make_plan(spec, roster))
                                        : nullptr}});
      for (int tick = 0; tick < 3; ++tick) deliver(event::Tick{});
    }
  }
  EXPECT_EQ(spawns, 1);
  const Cause cause = last.ending.value_or(Cause{.status = 0});
  EXPECT_EQ(cause.status, kExitCannotGoOn);
  EXPECT_TRUE(contains(reason_of(cause), "starts each plan once")) << reason_of(cause);
}

TEST(LeaderLink, ADropIsForgottenOnlyOnceALaterReportIsAnswered) {
  const Timeouts limits;
  LeaderLink link(limits, 0s);
  ASSERT_TRUE(link.accept(0s, {.leader = 7, .sequence = 1, .heard = link.send(0s)}));
  link.dropped(1s);
  ASSERT_TRUE(link.accept(1s, {.leader = 7, .sequence = 2, .heard = 1}));
  EXPECT_EQ(link.dead_at(), 1s + kReconnectWait);
  EXPECT_FALSE(link.accept(2s, {.leader = 8, .sequence = 9, .heard = 9}));
  EXPECT_FALSE(link.accept(2s, {.leader = 7, .sequence = 2, .heard = 9}));
  ASSERT_TRUE(link.accept(2s, {.leader = 7, .sequence = 3, .heard = link.send(2s)}));
  EXPECT_EQ(link.dead_at(), kNever);
}

TEST(Launcher, AnswersItsOwnQuestionsAndPassesOthersOn) {
  const JobSpec spec = job_of(1, 1, 2);
  Launcher launcher(spec, {.id = 2, .rank = 1}, "job", 0s);
  launcher.step(0s, event::Heard{{.leader = 1, .sequence = 1, .position = {{1, 2}}}});
  EXPECT_TRUE(std::holds_alternative<action::Answer>(
      launcher.step(0s, event::Asked{"psctl", {.what = "job"}}).at(0)));
  const Actions passed = launcher.step(0s, event::Asked{"psctl", {.what = "stop", .node = 0}});
  EXPECT_EQ(std::get<Relay>(std::get<action::SendToLeader>(passed.at(0)).message).to, 0);
  EXPECT_FALSE(launcher.node().failing());
}

TEST(Launcher, HearsNoReportOnceItHasFinished) {
  const JobSpec spec = job_of(1, 1, 2);
  Launcher launcher(spec, {.id = 1, .rank = 0, .leads = true}, "job", 0s);
  const Actions joining = launcher.step(0s, event::Tick{});
  const auto first = std::get<Report>(std::get<action::SendToLeader>(joining.back()).message);
  launcher.step(0s, event::Abandoned{});
  for (Time now = 0s; now < 10min && !launcher.finished(); now += 1s) {
    launcher.step(now, event::Tick{});
    launcher.step(now, event::Swept{});
  }
  ASSERT_TRUE(launcher.finished());
  EXPECT_TRUE(launcher.step(10min, event::Reported{"own", first}).empty());
}

TEST(Launcher, IsHurriedByASecondRequest) {
  const JobSpec spec = job_of(1, 1);
  Launcher launcher(spec, {.id = 1, .rank = 0, .leads = true}, "job", 0s);
  launcher.step(0s, event::StopRequested{SIGINT});
  EXPECT_FALSE(launcher.hurried());
  launcher.step(0s, event::StopRequested{SIGINT});
  EXPECT_TRUE(launcher.hurried());
}

}  // namespace
}  // namespace psrun

// What trainers and servers are told of each other's ends. Whole jobs are in tests/sim.

#include <gtest/gtest.h>

#include <csignal>

#include "orchestrator/leader/departure_relay.hpp"
#include "orchestrator/node/departure_log.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

using enum Departure::How;
using Lines = std::vector<Departure>;

constexpr int kAttempt = 2;
constexpr ProcessId kTrainer = 1;
constexpr ProcessId kFarTrainer = 2;

class DepartureLogTest : public testing::Test {
 protected:
  DepartureLogTest() {
    spec_.recovery = {.max_restarts = 9, .restart = "trainer"};
    set_.advance(0s);
  }

  Lines new_lines(bool failures_stand = false) {
    Actions out;
    log_.observe(0s, set_, failures_stand);
    log_.write(out);
    Lines lines;
    for (const Action& action : out)
      std::ranges::copy(std::get<action::WriteDepartures>(action).lines(plan_),
                        std::back_inserter(lines));
    return lines;
  }

  JobSpec spec_ = job_of(1, 2, 2);
  Plan plan_ = plan_of(spec_);
  Actions out_;
  ProcessSet set_{spec_, plan_, 0, kAttempt, out_};
  DepartureLog log_{spec_, plan_, 0, kAttempt};
};

TEST_F(DepartureLogTest, AFailureIsWrittenOnlyOnceItIsDecided) {
  set_.on(1s, event::Exited{kTrainer, {3}});
  EXPECT_EQ(new_lines(), Lines());
  EXPECT_EQ(new_lines(true), (Lines{{kTrainer, kAttempt, kGone}}));
  EXPECT_EQ(new_lines(true), Lines());
}

TEST_F(DepartureLogTest, AToleratedFailureHasFinished) {
  set_.on(1s, event::Exited{kTrainer, {3}});
  set_.respawn(1s, {kTrainer, 1, true});
  EXPECT_EQ(new_lines(true), (Lines{{kTrainer, kAttempt, kFinished}}));
}

TEST_F(DepartureLogTest, ARestartThatIsCalledOffIsFollowedByGone) {
  set_.on(1s, event::Exited{kTrainer, {3}});
  set_.respawn(1s, {kTrainer, 1});
  EXPECT_EQ(new_lines(), (Lines{{kTrainer, kAttempt, kRestarting}}));
  set_.stopper().stop(1s, Stopper::Who::kTrainers, 5s, false);
  EXPECT_EQ(new_lines(true), (Lines{{kTrainer, kAttempt, kGone}}));
}

TEST_F(DepartureLogTest, OneThatSaysFailWhileItIsStoppedHasNotFinished) {
  set_.stopper().stop(1s, Stopper::Who::kEveryone, 5s, false);
  set_.on(1s, event::RoleSent{"", {.name = "trainer.0", .word = Word::kFail}});
  for (const ProcessId id : {0, kTrainer}) set_.on(2s, event::Exited{id, {}});
  EXPECT_EQ(new_lines(true), (Lines{{0, kAttempt, kFinished}, {kTrainer, kAttempt, kGone}}));
}

TEST_F(DepartureLogTest, AProgramThatSavesBehindItsDeadWrapperIsNotGoneYet) {
  set_.stopper().stop(1s, Stopper::Who::kTrainers, 5s, false);
  set_.on(1s, event::Exited{kTrainer, {.signal = SIGTERM}, {}, true});
  EXPECT_EQ(new_lines(true), Lines());
  set_.on(2s, event::MainEnded{kTrainer});
  EXPECT_EQ(new_lines(true), (Lines{{kTrainer, kAttempt, kGone}}));
}

TEST_F(DepartureLogTest, WithoutALeaderTheLatestLivesElsewhereAreGoneAndThatIsNotReported) {
  const Departure restart{kFarTrainer, kAttempt, kRestarting};
  log_.hear({.departures = std::make_shared<DepartureNews>(DepartureNews{1, {restart}})});
  log_.lose_other_nodes();
  EXPECT_EQ(new_lines(), (Lines{restart, {kFarTrainer, kAttempt + 1, kGone}}));
  Report report;
  log_.describe(report);
  EXPECT_EQ(report.departures, Lines());
}

TEST(DepartureRelay, GathersABurstAndLeavesOutWhatAllNodesHave) {
  const JobSpec spec = job_of(1, 8, 2);
  Membership nodes(spec.timeouts, 1);
  DepartureRelay relay(spec, std::make_shared<Plan>(plan_of(spec)), 0);
  NodeRecord& near = nodes.add({.id = 1, .rank = 0});
  NodeRecord& far = nodes.add({.id = 2, .rank = 1});
  relay.hear(near, {.departures = {{1, 0, kFinished}}});
  ASSERT_TRUE(relay.publish(1s, nodes));
  const Lines burst = {{2, 0, kFinished}, {3, 0, kGone}};
  relay.hear(near, {.departures = burst, .departures_heard = 1});
  relay.hear(far, {.departures = {{4, 0, kGone}}, .departures_heard = 1});  // Not its own.
  EXPECT_FALSE(relay.publish(1s, nodes));
  EXPECT_EQ(relay.news_for(far), nullptr);
  ASSERT_TRUE(relay.publish(relay.next_deadline(), nodes));
  EXPECT_EQ(relay.news_for(far)->latest, burst);
}

}  // namespace
}  // namespace psrun

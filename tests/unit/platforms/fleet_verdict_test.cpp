#include "platforms/fleet_verdict.hpp"

#include "unit/platforms/support.hpp"

namespace psrun {
namespace {

const FleetNode kNode{.name = "b"};

TEST(FleetVerdict, TheFirstBadEndSpeaksForTheJob) {
  FleetVerdict verdict;
  verdict.node_ended(1s, kNode, {{0}, "done"});
  EXPECT_EQ(verdict.stop_at(), kNever);
  verdict.node_ended(2s, kNode, {{3}, "the cause"});
  verdict.node_ended(3s, kNode, {{125}, "a consequence"});
  verdict.node_ended(4s, kNode, {{0}, "done"});
  EXPECT_EQ(verdict.status(), 3);
  EXPECT_EQ(verdict.report(), "the cause");
  EXPECT_EQ(verdict.stop_at(), 2s + kStragglerWait);
}

TEST(FleetVerdict, TheLeaderSpeaksForASuccessWheneverItEnds) {
  FleetVerdict verdict;
  verdict.node_ended(1s, kNode, {{0}, "early"});
  verdict.node_ended(2s, kNode, {.report = "the leader's", .leads = true});
  verdict.node_ended(3s, kNode, {{0}, "late"});
  EXPECT_EQ(verdict.report(), "the leader's");
}

TEST(FleetVerdict, ANodeWithoutLastWordsIsLostAndTheRestAreStoppedAtOnce) {
  FleetVerdict verdict;
  verdict.node_ended(5s, kNode, {.exit = {.signal = 9}, .console_stuck = true});
  EXPECT_EQ(verdict.status(), kExitCannotGoOn);
  EXPECT_TRUE(says(verdict.report(), "lost the node b"));
  EXPECT_LE(verdict.stop_at(), 5s);
}

TEST(FleetVerdict, AStuckConsoleCostsTheWordsAndNotTheStatus) {
  FleetVerdict verdict;
  verdict.node_ended(1s, kNode, {.exit = {3}, .console_stuck = true});
  EXPECT_EQ(verdict.status(), 3);
  EXPECT_EQ(verdict.report(), "");
}

}  // namespace
}  // namespace psrun

#include "platforms/fanout_result.hpp"

#include "unit/platforms/support.hpp"

namespace psrun {
namespace {

const FanoutNode kNode{.name = "b"};

TEST(FanoutResult, TheFirstBadEndSpeaksForTheJob) {
  FanoutResult result;
  result.node_ended(1s, kNode, {{0}, "done"});
  EXPECT_EQ(result.stop_at(), kNever);
  result.node_ended(2s, kNode, {{3}, "the cause"});
  result.node_ended(3s, kNode, {{125}, "a consequence"});
  result.node_ended(4s, kNode, {{0}, "done"});
  EXPECT_EQ(result.status(), 3);
  EXPECT_EQ(result.report(), "the cause");
  EXPECT_EQ(result.stop_at(), 2s + kStragglerWait);
}

TEST(FanoutResult, TheLeaderSpeaksForASuccessWheneverItEnds) {
  FanoutResult result;
  result.node_ended(1s, kNode, {{0}, "early"});
  result.node_ended(2s, kNode, {.report = "the leader's", .leads = true});
  result.node_ended(3s, kNode, {{0}, "late"});
  EXPECT_EQ(result.report(), "the leader's");
}

TEST(FanoutResult, ANodeWithoutLastWordsIsLostAndTheRestAreStoppedAtOnce) {
  FanoutResult result;
  result.node_ended(5s, kNode, {.exit = {.signal = 9}, .console_stuck = true});
  EXPECT_EQ(result.status(), kExitCannotGoOn);
  EXPECT_TRUE(says(result.report(), "lost the node b"));
  EXPECT_LE(result.stop_at(), 5s);
}

TEST(FanoutResult, AStuckConsoleCostsTheWordsAndNotTheStatus) {
  FanoutResult result;
  result.node_ended(1s, kNode, {.exit = {3}, .console_stuck = true});
  EXPECT_EQ(result.status(), 3);
  EXPECT_EQ(result.report(), "");
}

}  // namespace
}  // namespace psrun

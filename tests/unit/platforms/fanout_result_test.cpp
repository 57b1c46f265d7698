#include "platforms/fanout_result.hpp"

#include "unit/refusal.hpp"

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
  result.node_ended(2s, kNode, {.report = "the leader's", .first = true});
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

using Stage = FanoutResult::Stage;
using End = FanoutResult::End;

FanoutResult with_range(int least, std::size_t nodes) {
  return FanoutResult({.nodes = {nodes, kNode}, .range = NodeRange{least, 4}});
}

End told(int status, const std::string& report) {
  return {.exit = {status}, .report = report, .stage = Stage::kToldOutcome};
}

End of_first(End end) {
  end.first = true;
  return end;
}

const End kKilled{.exit = {.signal = 9}, .stage = Stage::kJoined};
const End kLeft{.exit = {143}, .report = "psrun: b leaves\n", .stage = Stage::kJoined};
const End kUnreachable{.exit = {255}};

TEST(FanoutResultWithRange, AnyNodeThatWasToldTheOutcomeSpeaksOnceTheFirstIsGone) {
  for (const End& first : {kKilled, kLeft}) {
    for (const int status : {0, 7, 143}) {
      FanoutResult result = with_range(2, 4);
      result.node_ended(1s, kNode, of_first(first));
      EXPECT_FALSE(result.status() || result.job_is_gone() || result.needs_other_leader());
      EXPECT_EQ(result.stop_at(), kNever);
      result.node_ended(2s, kNode, told(status, "the job's"));
      EXPECT_EQ(result.node_ended(3s, kNode, kKilled), "");
      result.node_ended(4s, kNode, kLeft);
      EXPECT_TRUE(result.job_is_gone());
      EXPECT_EQ(result.status(), status);
      EXPECT_EQ(result.report(), "the job's");
    }
  }
}

TEST(FanoutResultWithRange, ALossIsWarnedOfUnlessTheLeaderKnowsWhy) {
  FanoutResult result = with_range(1, 4);
  EXPECT_TRUE(says(result.node_ended(1s, kNode, kUnreachable), "doing without b"));
  EXPECT_EQ(result.node_ended(2s, kNode, {{2}, "psrun: no file\n"}), "doing without b: no file");
  EXPECT_EQ(result.node_ended(3s, kNode, kLeft), "");
  EXPECT_FALSE(result.status());
}

TEST(FanoutResultWithRange, TooFewNodesEndTheJobAtOnce) {
  const End lacks_program{{127}, "psrun: not found\n"};
  const End never_ran{.exit = {0}};
  const End cut_short{.exit = {255}, .stage = Stage::kToldOutcome};
  for (const auto& [end, status] : std::vector<std::pair<End, int>>{{kKilled, 125},
                                                                    {kLeft, 125},
                                                                    {never_ran, 125},
                                                                    {cut_short, 125},
                                                                    {lacks_program, 127}}) {
    FanoutResult result = with_range(2, 2);
    result.node_ended(1s, kNode, end);
    EXPECT_LE(result.stop_at(), 1s);
    result.node_ended(2s, kNode, told(143, "stopped"));
    EXPECT_EQ(result.status(), status);
    EXPECT_TRUE(says(result.report(), "too few hosts"));
  }
}

TEST(FanoutResultWithRange, WorkThatWasDoneBeforeTooFewWereLeftCounts) {
  FanoutResult result = with_range(2, 2);
  result.node_ended(1s, kNode, kKilled);
  result.node_ended(2s, kNode, told(0, "done"));
  EXPECT_EQ(result.status(), 0);
  EXPECT_EQ(result.report(), "done");
}

TEST(FanoutResultWithRange, NodesThatEndOnAStopRequestAreNoLoss) {
  FanoutResult result = with_range(2, 2);
  result.stop_requested();
  EXPECT_EQ(result.node_ended(1s, kNode, {{130}, "psrun: its own\n"}), "");
  result.node_ended(2s, kNode, told(130, "the job's"));
  EXPECT_EQ(result.report(), "the job's");
}

TEST(FanoutResultWithRange, AFirstNodeThatNeverLedIsReplacedUnlessItRefusesTheJob) {
  FanoutResult unreachable = with_range(2, 3);
  unreachable.node_ended(1s, kNode, of_first(kUnreachable));
  EXPECT_TRUE(unreachable.needs_other_leader());

  FanoutResult too_few = with_range(3, 3);
  too_few.node_ended(1s, kNode, of_first(kUnreachable));
  EXPECT_FALSE(too_few.needs_other_leader());
  EXPECT_EQ(too_few.status(), kExitCannotGoOn);

  FanoutResult refused = with_range(2, 3);
  refused.node_ended(1s, kNode, of_first({{2}, "psrun: bad flag\n"}));
  EXPECT_FALSE(refused.needs_other_leader());
  EXPECT_EQ(refused.status(), kExitUsage);
}

}  // namespace
}  // namespace psrun

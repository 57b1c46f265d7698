#include "orchestrator/fanout_result.hpp"

#include "unit/refusal.hpp"

namespace psrun {
namespace {

TEST(FanoutResult, TheFirstBadEndSpeaksForTheJob) {
  FanoutResult result;
  result.node_ended(1s, {{0}, "done"});
  EXPECT_EQ(result.stop_at(), kNever);
  result.node_ended(2s, {{3}, "the cause"});
  result.node_ended(3s, {{125}, "a consequence"});
  result.node_ended(4s, {{0}, "done"});
  EXPECT_EQ(result.status(), 3);
  EXPECT_EQ(result.report(), "the cause");
  EXPECT_EQ(result.stop_at(), 2s + kStragglerWait);
}

TEST(FanoutResult, TheLeaderSpeaksForASuccessWheneverItEnds) {
  FanoutResult result;
  result.node_ended(1s, {{0}, "early"});
  result.node_ended(2s, {.report = "the leader's", .first = true});
  result.node_ended(3s, {{0}, "late"});
  EXPECT_EQ(result.report(), "the leader's");
}

TEST(FanoutResult, ANodeWithoutLastWordsIsLostAndTheRestAreStoppedAtOnce) {
  FanoutResult result;
  result.node_ended(5s, {.exit = {.signal = 9}, .console_stuck = true, .name = "b"});
  EXPECT_EQ(result.status(), kExitCannotGoOn);
  EXPECT_TRUE(says(result.report(), "lost the node b"));
  EXPECT_LE(result.stop_at(), 5s);
}

TEST(FanoutResult, AStuckConsoleCostsTheWordsAndNotTheStatus) {
  FanoutResult result;
  result.node_ended(1s, {.exit = {3}, .console_stuck = true});
  EXPECT_EQ(result.status(), 3);
  EXPECT_EQ(result.report(), "");
}

using Stage = FanoutResult::Stage;
using End = FanoutResult::End;

FanoutResult elastic(int least, int nodes) { return FanoutResult(nodes, least); }

End told(int status, const std::string& report) {
  return {.exit = {status}, .report = report, .stage = Stage::kToldOutcome};
}

End of_first(End end) {
  end.first = true;
  return end;
}

const End kKilled{.exit = {.signal = 9}, .stage = Stage::kJoined};
const End kLeft{.exit = {143}, .report = "psrun: b leaves\n", .stage = Stage::kJoined};
const End kUnreachable{.exit = {255}, .name = "b"};

TEST(ElasticFanoutResult, AnyNodeThatWasToldTheOutcomeSpeaksOnceTheFirstIsGone) {
  for (const End& first : {kKilled, kLeft}) {
    for (const int status : {0, 7, 143}) {
      FanoutResult result = elastic(2, 4);
      result.node_ended(1s, of_first(first));
      EXPECT_FALSE(result.status() || result.job_is_gone() || result.needs_other_leader());
      EXPECT_EQ(result.stop_at(), kNever);
      result.node_ended(2s, told(status, "the job's"));
      EXPECT_EQ(result.node_ended(3s, kKilled), "");
      result.node_ended(4s, kLeft);
      EXPECT_TRUE(result.job_is_gone());
      EXPECT_EQ(result.status(), status);
      EXPECT_EQ(result.report(), "the job's");
    }
  }
}

TEST(ElasticFanoutResult, ALossIsWarnedOfUnlessTheLeaderKnowsWhy) {
  FanoutResult result = elastic(1, 4);
  EXPECT_TRUE(says(result.node_ended(1s, kUnreachable), "doing without b"));
  EXPECT_EQ(result.node_ended(2s, {.exit = {2}, .report = "psrun: no file\n", .name = "b"}),
            "doing without b: no file");
  EXPECT_EQ(result.node_ended(3s, kLeft), "");
  EXPECT_FALSE(result.status());
}

TEST(ElasticFanoutResult, TooFewNodesEndTheJobAtOnce) {
  const End lacks_program{{127}, "psrun: not found\n"};
  const End never_ran{.exit = {0}};
  const End cut_short{.exit = {255}, .stage = Stage::kToldOutcome};
  for (const auto& [end, status] : std::vector<std::pair<End, int>>{{kKilled, 125},
                                                                    {kLeft, 125},
                                                                    {never_ran, 125},
                                                                    {cut_short, 125},
                                                                    {lacks_program, 127}}) {
    FanoutResult result = elastic(2, 2);
    result.node_ended(1s, end);
    EXPECT_LE(result.stop_at(), 1s);
    result.node_ended(2s, told(143, "stopped"));
    EXPECT_EQ(result.status(), status);
    EXPECT_TRUE(says(result.report(), "too few hosts"));
  }
}

TEST(ElasticFanoutResult, WorkThatWasDoneBeforeTooFewWereLeftCounts) {
  FanoutResult result = elastic(2, 2);
  result.node_ended(1s, kKilled);
  result.node_ended(2s, told(0, "done"));
  EXPECT_EQ(result.status(), 0);
  EXPECT_EQ(result.report(), "done");
}

TEST(ElasticFanoutResult, NodesThatEndOnAStopRequestAreNoLoss) {
  FanoutResult result = elastic(2, 2);
  result.stop_requested();
  EXPECT_EQ(result.node_ended(1s, {{130}, "psrun: its own\n"}), "");
  result.node_ended(2s, told(130, "the job's"));
  EXPECT_EQ(result.report(), "the job's");
}

TEST(ElasticFanoutResult, AFirstNodeThatNeverLedIsReplacedUnlessItRefusesTheJob) {
  FanoutResult unreachable = elastic(2, 3);
  unreachable.node_ended(1s, of_first(kUnreachable));
  EXPECT_TRUE(unreachable.needs_other_leader());

  FanoutResult too_few = elastic(3, 3);
  too_few.node_ended(1s, of_first(kUnreachable));
  EXPECT_FALSE(too_few.needs_other_leader());
  EXPECT_EQ(too_few.status(), kExitCannotGoOn);

  FanoutResult refused = elastic(2, 3);
  refused.node_ended(1s, of_first({{2}, "psrun: bad flag\n"}));
  EXPECT_FALSE(refused.needs_other_leader());
  EXPECT_EQ(refused.status(), kExitUsage);
}

}  // namespace
}  // namespace psrun

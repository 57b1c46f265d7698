// The rules of evidence. bench/blame tries them on real runtimes.

#include <gtest/gtest.h>

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/leader/failure_judge.hpp"

namespace psrun {
namespace {

class FailureJudgeTest : public testing::Test {
 protected:
  static Cause failure(ProcessId process, CloseOrder close_order, const std::string& output = "") {
    Cause cause{.reason = reason::Failed{},
                .process = process,
                .name = cat("trainer.", process),
                .exit = ExitStatus{1},
                .tail = tail_of(output),
                .close_order = close_order};
    assess(cause, {output});
    return cause;
  }
  std::string named(Time now) { return judge_.advance(now, nodes_).value_or(Cause()).name; }

  const Timeouts limits_{};
  Membership nodes_{limits_, 1};
  NodeRecord& node_ = nodes_.add({.id = 1});
  FailureJudge judge_{5s};
};

TEST_F(FailureJudgeTest, WaitsForTheCulpritButNotForEver) {
  node_.state.examined = true;
  judge_.weigh(1s, failure(1, CloseOrder::kNoSign, "connection reset"));
  judge_.weigh(2s, {.kind = Cause::Kind::kHang, .process = 0});
  EXPECT_EQ(named(2s), "");
  EXPECT_EQ(judge_.next_deadline(), 6s);
  EXPECT_EQ(named(6s), "trainer.1");
}

TEST_F(FailureJudgeTest, BelievesTheKernelOverWordsOnceEveryNodeHasLooked) {
  judge_.weigh(1s, failure(1, CloseOrder::kClosedFirst, "unexpected EOF in record 8"));
  EXPECT_EQ(named(1s), "");
  node_.state.examined = true;
  EXPECT_EQ(named(1s), "trainer.1");
}

TEST_F(FailureJudgeTest, ShowsBothWhenItCannotTell) {
  node_.state = {.examined = true, .closing = true};
  judge_.weigh(1s, failure(1, CloseOrder::kClosed));
  EXPECT_EQ(named(1s), "");
  node_.state.closing = false;
  judge_.weigh(2s, failure(0, CloseOrder::kClosed));
  EXPECT_EQ(judge_.advance(2s, nodes_).value_or(Cause()).candidates,
            (Strings{"trainer.1", "trainer.0"}));
}

constexpr std::string_view kTraceback = "Traceback (most recent call last):\n  File \"a.py\"\n";

TEST_F(FailureJudgeTest, AnErrorOfItsOwnOutweighsAVictimThatHungUpToo) {
  node_.state = {.examined = true, .closing = true};
  judge_.weigh(1s, failure(1, CloseOrder::kClosedFirst, "trainer 0 is gone: connection closed"));
  EXPECT_EQ(named(1s), "");
  node_.state.closing = false;
  judge_.weigh(2s, failure(0, CloseOrder::kNoSign, cat(kTraceback, "ValueError: bad record")));
  const Cause cause = judge_.advance(2s, nodes_).value_or(Cause());
  EXPECT_EQ(cause.name, "trainer.0");
  EXPECT_EQ(cause.candidates, Strings{});
}

TEST_F(FailureJudgeTest, AnErrorThatAPlainVictimHasTooIsAVictims) {
  node_.state.examined = true;
  const std::string short_read = cat(kTraceback, "struct.error: unpack requires 8 bytes");
  judge_.weigh(1s, failure(0, CloseOrder::kPartlyLost, short_read));
  judge_.weigh(1s, failure(1, CloseOrder::kClosed));
  judge_.weigh(1s, failure(2, CloseOrder::kLostPeer, short_read));
  EXPECT_EQ(named(1s), "trainer.1");
}

TEST_F(FailureJudgeTest, AVictimIsNotNamedAloneOverOneThatLetGo) {
  node_.state = {.all_exited = true, .examined = true};
  judge_.weigh(1s, failure(0, CloseOrder::kPartlyLost, cat(kTraceback, "EOFError")));
  judge_.weigh(1s, failure(1, CloseOrder::kPartlyFirst, "metrics: connection refused"));
  judge_.weigh(1s, failure(2, CloseOrder::kLostPeer, "connection reset"));
  EXPECT_EQ(judge_.advance(1s, nodes_).value_or(Cause()).candidates,
            (Strings{"trainer.1", "trainer.0"}));
}

TEST_F(FailureJudgeTest, UnconnectedProcessesWithOneErrorAreNoRivals) {
  node_.state.examined = true;
  for (const ProcessId id : {0, 1})
    judge_.weigh(1s, failure(id, CloseOrder::kNoSign, "x: not found"));
  const Cause cause = judge_.advance(1s, nodes_).value_or(Cause());
  EXPECT_EQ(cause.name, "trainer.0");
  EXPECT_EQ(cause.candidates, Strings{});
}

TEST_F(FailureJudgeTest, WordsThatOnlyAPeersEndBringsOutMakeAVictimWhoeverClosedFirst) {
  node_.state.examined = true;
  judge_.weigh(1s,
               failure(1, CloseOrder::kClosedFirst,
                       cat(kTraceback, "RuntimeError: [gloo/pair.cc] Connection closed by peer")));
  EXPECT_EQ(named(1s), "");
  judge_.weigh(2s, failure(0, CloseOrder::kNoSign));
  EXPECT_EQ(named(2s), "trainer.0");
}

TEST_F(FailureJudgeTest, ALostConnectionMayBeOneThatWasNeverSeen) {
  node_.state = {.examined = true, .has_unwatched = true};
  judge_.weigh(1s, failure(1, CloseOrder::kClosedFirst, "connection reset"));
  EXPECT_EQ(named(1s), "");
  EXPECT_EQ(named(6s), "trainer.1");
}

TEST_F(FailureJudgeTest, AnErrorOfItsOwnBesideASharedOneIsTheCauseThoughThePeersHungUpFirst) {
  node_.state.examined = true;
  const Cause culprit = failure(1, CloseOrder::kLostPeer, cat(kTraceback, "ValueError: bad row"));
  (node_.dying = {culprit}).front().exit.reset();
  for (const ProcessId id : {0, 2})
    judge_.weigh(1s, failure(id, CloseOrder::kClosedFirst,
                             cat(kTraceback, "RuntimeError: rank ", id, " must stop")));
  EXPECT_EQ(named(1s), "");
  EXPECT_TRUE(std::holds_alternative<reason::StillExiting>(judge_.verdict(nodes_).reason));
  judge_.weigh(2s, culprit);
  const Cause cause = judge_.advance(2s, nodes_).value_or(Cause());
  EXPECT_EQ(cause.name, "trainer.1");
  EXPECT_EQ(cause.candidates, Strings{});
  EXPECT_EQ(cause.victims, (Strings{"trainer.0", "trainer.2"}));
}

TEST_F(FailureJudgeTest, ABugThatAllTrainersHaveEndsTheJobBeforeAllHaveExited) {
  node_.state = {.examined = true, .has_quiet_trainer = true};
  const std::string bug = cat(kTraceback, "NameError: loss");
  judge_.weigh(1s, failure(0, CloseOrder::kClosedFirst, bug));
  (node_.dying = {failure(1, CloseOrder::kLostPeer, bug)}).front().exit.reset();
  EXPECT_EQ(named(1s), "");
  node_.state.has_quiet_trainer = false;
  const Cause cause = judge_.advance(1s, nodes_).value_or(Cause());
  EXPECT_EQ(cause.name, "trainer.0");
  EXPECT_EQ(cause.candidates, Strings{});
}

TEST_F(FailureJudgeTest, AServersOwnErrorAfterTheTrainersSharedOneLeavesDoubt) {
  node_.state = {.all_exited = true, .examined = true};
  for (const ProcessId id : {1, 2})
    judge_.weigh(1s, failure(id, CloseOrder::kClosedFirst, cat(kTraceback, "NameError: loss")));
  Cause server = failure(0, CloseOrder::kLostPeer, cat(kTraceback, "KeyError: 'step'"));
  server.name = "pserver.0";
  judge_.weigh(1s, server);
  EXPECT_EQ(judge_.advance(1s, nodes_).value_or(Cause()).candidates,
            (Strings{"trainer.1", "pserver.0"}));
}

TEST(CloseOrder, ComesFromTheFirstClosuresThatAreNotForgiven) {
  using enum CloseOrder;
  EXPECT_EQ(close_order_of({{2s, kLostPeer}, {1s, kClosedFirst}}, 0s), kClosedFirst);
  EXPECT_EQ(close_order_of({{2s, kLostPeer}, {1s, kClosedFirst}}, 1s), kLostPeer);
  EXPECT_EQ(close_order_of({{1s, kClosed}, {1s, kClosedFirst}}, 0s), kPartlyFirst);
  EXPECT_EQ(close_order_of({{1s, kLostPeer}, {1s, kClosed}}, 0s), kLostPeer);
  EXPECT_EQ(close_order_of({{1s, kLostPeer}, {1s, kClosedFirst}}, 0s), kPartlyLost);
  EXPECT_EQ(close_order_of({{1s, kLostPeer}}, 1s), kNoSign);
  EXPECT_EQ(close_order_of({{1s, kLostPeer}, {2s, kClosedFirst}, {2s, kClosed}}, 0s), kLostPeer);
  EXPECT_EQ(close_order_of({{1s, kClosedFirst}, {2s, kLostPeer}, {2s, kLostPeer}}, 0s), kClosed);
}

}  // namespace

}  // namespace psrun

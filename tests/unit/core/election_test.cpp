// Single rules of a change of leader. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include <numeric>

#include "orchestrator/election/election.hpp"
#include "planner/location.hpp"

namespace psrun {
namespace {

const Timeouts kLimits;

std::vector<Voter> voters(const std::vector<NodeId>& ids) {
  std::vector<Voter> list;
  list.reserve(ids.size());
  for (const NodeId id : ids) list.push_back({id, cat(id), cat("10.0.0.", id, ":1")});
  return list;
}

std::shared_ptr<ReplicatedState> state_of(const std::vector<NodeId>& ids,
                                          TermVersion version = {1, 1}) {
  return std::make_shared<ReplicatedState>(ReplicatedState{
      .run = 1, .leader = voters({1}).front(), .version = version, .voters = voters(ids)});
}

bool has_quorum(int size, NodeId self, const std::vector<NodeId>& peers) {
  std::vector<NodeId> all(size);
  std::iota(all.begin(), all.end(), 1);
  QuorumTracker quorum(self, kLimits, state_of(all));
  for (const NodeId node : peers) quorum.count_vote("", {.node = node, .echo = 0s});
  quorum.recount();
  return quorum.ends_at() > 0s;
}

TEST(QuorumTracker, AQuorumIsOverHalfOrHalfWithTheFirst) {
  EXPECT_TRUE(has_quorum(2, 1, {}));
  EXPECT_FALSE(has_quorum(2, 2, {}));
  EXPECT_FALSE(has_quorum(3, 1, {}));
  EXPECT_TRUE(has_quorum(3, 3, {2}));
  EXPECT_TRUE(has_quorum(4, 4, {1}));
  EXPECT_FALSE(has_quorum(4, 2, {3}));
  EXPECT_FALSE(has_quorum(3, 2, {7, 8}));
}

class Leading : public testing::Test {
 protected:
  Leading() { quorum_.begin(voters({1}).front(), 2); }

  /// Its clock is an hour ahead.
  void lease_ack(NodeId node, Time sent, Time arrives) {
    quorum_.count_ack(arrives, cat(node), node,
                      {1, quorum_.replicated()->version, sent + 1h, sent});
    quorum_.recount();
  }
  Time lease_of(NodeId node) const {
    Directive directive;
    quorum_.grant_lease(0s, node, directive);
    return directive.lease.value_or(LeaseGrant()).lease_until - 1h;
  }

  QuorumTracker quorum_{1, kLimits, state_of({1, 2, 3, 4, 5})};
};

TEST_F(Leading, APledgeCountsFromItsEchoHoweverLateItComes) {
  lease_ack(2, 1s, 20s);
  lease_ack(3, 5s, 20s);
  EXPECT_EQ(quorum_.ends_at(), 1s + lease_length(kLimits));
  quorum_.dropped(21s, "3");
  EXPECT_EQ(quorum_.ends_at(), 21s + kReconnectWait);
}

TEST_F(Leading, NoLeaseOutlastsTheMandate) {
  lease_ack(2, 1s, 1s);
  lease_ack(3, 9s, 9s);
  EXPECT_EQ(lease_of(3), 1s + lease_length(kLimits));
}

TEST_F(Leading, ANewListNeedsAQuorumOfTheOldOneToo) {
  for (const NodeId node : {2, 3}) lease_ack(node, 1s, 1s);
  quorum_.change_voters(voters({1, 2}));
  lease_ack(2, 2s, 2s);
  EXPECT_FALSE(quorum_.committed());
  lease_ack(3, 2s, 2s);
  EXPECT_TRUE(quorum_.committed() && !quorum_.settled());
  quorum_.change_voters(voters({1, 2}));
  EXPECT_TRUE(quorum_.settled());
  EXPECT_EQ(quorum_.ends_at(), kNever);
}

TEST_F(Leading, ALongHistoryIsSeldomSentWholeAndANodeMayMissThatOnce) {
  std::vector<int> early_history = {0, 0};
  for (int attempts = 1; attempts <= 100; ++attempts) {
    quorum_.replicate({.history = History(attempts)});
    Directive directive;
    quorum_.grant_lease(0s, 2, directive);
    if (directive.early_history)
      early_history.push_back(static_cast<int>(directive.early_history->size()));
    const JobRecord& recent = directive.replicated->record;
    ASSERT_LE(recent.history.size(), 16U);
    ASSERT_EQ(recent.history_from + std::ssize(recent.history), attempts);
    ASSERT_GE(early_history[early_history.size() - 2], recent.history_from);
    lease_ack(2, attempts * 1s, attempts * 1s);
  }
  EXPECT_EQ(early_history.size(), 2U + 100 / 8);
}

/// Node 3 of five, which has lost its leader, node 1, at 2 s.
class Seeking : public testing::Test {
 protected:
  Seeking() {
    election_.accept({.leader = 1,
                      .run = 1,
                      .lease = LeaseGrant{{1, 5}},
                      .replicated = state_of({1, 2, 3, 4, 5}, {1, 5})});
    election_.watch(2s, 2s);
  }

  void hear(ElectionMessage message, const Route& route = "") {
    message.run = 1;
    message.endpoint = cat("10.0.0.", message.node, ":1");
    election_.hear(event::ElectionHeard{route, std::move(message)});
  }
  bool votes_for(NodeId node, TermVersion version, int term, const Route& route = "") {
    out_.clear();
    hear({.node = node, .version = version, .term = term, .state = ElectionState::kCandidate},
         route);
    return std::ranges::any_of(out_, [node](const Action& action) {
      const auto* call = std::get_if<action::Call>(&action);
      return call != nullptr && call->message.voted_for == node && call->message.echo;
    });
  }
  bool leads_at(Time now) {
    election_.watch(now, kNever);
    election_.tick();
    hear({.node = 5, .term = 2, .voted_for = 3, .echo = now}, "5");
    return election_.leader() == 3;
  }

  JobSpec spec_;
  Actions out_;
  Election election_{spec_, {.id = 3}, "", 0s, out_};
};

TEST_F(Seeking, VotesOnlyForOneThatKnowsAsMuchAndCanHear) {
  EXPECT_FALSE(votes_for(2, {1, 4}, 2));
  EXPECT_FALSE(votes_for(2, {1, 5}, 2, "its own call"));
  EXPECT_TRUE(votes_for(2, {1, 5}, 2));
}

TEST_F(Seeking, BacksOneCandidateAtATimeAndOneInATerm) {
  ASSERT_TRUE(votes_for(4, {1, 5}, 2));
  EXPECT_FALSE(votes_for(2, {1, 5}, 3));
  election_.watch(2s + vote_length(kLimits), kNever);
  EXPECT_FALSE(votes_for(2, {1, 5}, 2));
  EXPECT_TRUE(votes_for(2, {1, 5}, 3));
}

TEST_F(Seeking, ThoseThatLeftCountForTheirLeaderUntilTheirPledgesEnd) {
  for (const NodeId node : {2, 4}) hear({.node = node, .voted_for = 1, .goodbye = Cause()});
  EXPECT_FALSE(leads_at(3s));
  EXPECT_TRUE(leads_at(2s + lease_length(kLimits)));
}

TEST(Location, OneNameOfAListIsEnoughButMakesNoLeader) {
  const ClusterSpec cluster{.node_count = 4, .leader = "a", .other_masters = {{"b"}, {"c"}}};
  EXPECT_TRUE(can_locate(cluster, {"a", "b"}));
  EXPECT_FALSE(can_locate(cluster, {"a", "b", "c"}));
  const Location location = locate(cluster, {{{"eth0", "10.0.0.3"}}, {{"c", "10.0.0.3"}}});
  EXPECT_EQ(location.address, "10.0.0.3");
  EXPECT_EQ(location.leads, Location::Leads::kNo);
}

}  // namespace
}  // namespace psrun

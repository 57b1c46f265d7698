// Single rules of a change of leader. Whole jobs under faults are in tests/sim.

#include <gtest/gtest.h>

#include <numeric>

#include "orchestrator/failover/election.hpp"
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

std::shared_ptr<Handover> handover_of(const std::vector<NodeId>& ids, Edition edition = {1, 1}) {
  return std::make_shared<Handover>(
      Handover{.run = 1, .leader = voters({1}).front(), .edition = edition, .voters = voters(ids)});
}

bool has_quorum(int size, NodeId self, const std::vector<NodeId>& backers) {
  std::vector<NodeId> all(size);
  std::iota(all.begin(), all.end(), 1);
  Mandate mandate(self, kLimits, handover_of(all));
  for (const NodeId node : backers) mandate.count_vote("", {.node = node, .echo = 0s});
  mandate.review();
  return mandate.ends_at() > 0s;
}

TEST(Mandate, AQuorumIsOverHalfOrHalfWithTheFirst) {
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
  Leading() { mandate_.begin(voters({1}).front(), 2); }

  /// Its clock is an hour ahead.
  void pledge(NodeId node, Time sent, Time arrives) {
    mandate_.count_pledge(arrives, cat(node), node,
                          {1, mandate_.handover()->edition, sent + 1h, sent});
    mandate_.review();
  }
  Time lease_of(NodeId node) const {
    Directive directive;
    mandate_.sign(0s, node, directive);
    return directive.grant.value_or(Grant()).lease_until - 1h;
  }

  Mandate mandate_{1, kLimits, handover_of({1, 2, 3, 4, 5})};
};

TEST_F(Leading, APledgeCountsFromItsEchoHoweverLateItComes) {
  pledge(2, 1s, 20s);
  pledge(3, 5s, 20s);
  EXPECT_EQ(mandate_.ends_at(), 1s + lease_length(kLimits));
  mandate_.dropped(21s, "3");
  EXPECT_EQ(mandate_.ends_at(), 21s + kReconnectWait);
}

TEST_F(Leading, NoLeaseOutlastsTheMandate) {
  pledge(2, 1s, 1s);
  pledge(3, 9s, 9s);
  EXPECT_EQ(lease_of(3), 1s + lease_length(kLimits));
}

TEST_F(Leading, ANewListNeedsAQuorumOfTheOldOneToo) {
  for (const NodeId node : {2, 3}) pledge(node, 1s, 1s);
  mandate_.move_towards(voters({1, 2}));
  pledge(2, 2s, 2s);
  EXPECT_FALSE(mandate_.committed());
  pledge(3, 2s, 2s);
  EXPECT_TRUE(mandate_.committed() && !mandate_.settled());
  mandate_.move_towards(voters({1, 2}));
  EXPECT_TRUE(mandate_.settled());
  EXPECT_EQ(mandate_.ends_at(), kNever);
}

TEST_F(Leading, ALongHistoryIsSeldomSentWholeAndANodeMayMissThatOnce) {
  std::vector<int> annals = {0, 0};
  for (int attempts = 1; attempts <= 100; ++attempts) {
    mandate_.record({.history = History(attempts)});
    Directive directive;
    mandate_.sign(0s, 2, directive);
    if (directive.annals) annals.push_back(static_cast<int>(directive.annals->size()));
    const Chronicle& recent = directive.handover->chronicle;
    ASSERT_LE(recent.history.size(), 16U);
    ASSERT_EQ(recent.history_from + std::ssize(recent.history), attempts);
    ASSERT_GE(annals[annals.size() - 2], recent.history_from);
    pledge(2, attempts * 1s, attempts * 1s);
  }
  EXPECT_EQ(annals.size(), 2U + 100 / 8);
}

/// Node 3 of five, which has lost its leader, node 1, at 2 s.
class Seeking : public testing::Test {
 protected:
  Seeking() {
    election_.accept({.leader = 1,
                      .run = 1,
                      .grant = Grant{{1, 5}},
                      .handover = handover_of({1, 2, 3, 4, 5}, {1, 5})});
    election_.watch(2s, 2s);
  }

  void hear(Beacon beacon, const Route& route = "") {
    beacon.run = 1;
    beacon.endpoint = cat("10.0.0.", beacon.node, ":1");
    election_.hear(event::Beaconed{route, std::move(beacon)});
  }
  bool votes_for(NodeId node, Edition edition, int ballot, const Route& route = "") {
    out_.clear();
    hear({.node = node, .edition = edition, .ballot = ballot, .claim = Claim::kCandidate}, route);
    return std::ranges::any_of(out_, [node](const Action& action) {
      const auto* call = std::get_if<action::Call>(&action);
      return call != nullptr && call->beacon.backs == node && call->beacon.echo;
    });
  }
  bool leads_at(Time now) {
    election_.watch(now, kNever);
    election_.tick();
    hear({.node = 5, .ballot = 2, .backs = 3, .echo = now}, "5");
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
  for (const NodeId node : {2, 4}) hear({.node = node, .backs = 1, .farewell = Cause()});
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

// Replay one seed, with its story told:
//   PSRUN_SIM_SEED=17 build/tests/sim_test --gtest_filter='*Seeds*'
// Seeds run from PSRUN_SIM_FIRST up to PSRUN_SIM_SEEDS. PSRUN_SIM_NODES is the size of the large
// job.

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>

#include "sim/world.hpp"

namespace psrun::sim {
namespace {

int setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoi(text);
}

/// Each of `statuses` must end some seed.
void run_seeds(const std::function<Scenario(int)>& make, int seeds,
               const std::vector<int>& statuses) {
  const int only = setting("PSRUN_SIM_SEED", -1);
  const int end = only >= 0 ? only + 1 : setting("PSRUN_SIM_SEEDS", seeds);
  std::map<int, int> verdicts;
  int failed = 0;
  std::uint64_t digest = 0;
  for (int seed = only >= 0 ? only : setting("PSRUN_SIM_FIRST", 0); seed < end && failed < 10;
       ++seed) {
    const Scenario scenario = make(seed);
    World world(scenario);
    const Referee& referee = world.run();
    digest = Random(digest ^ referee.trace()).next();
    if (referee.verdict()) ++verdicts[referee.verdict()->exit_code()];
    if (referee.complaints().empty()) continue;
    ++failed;
    ADD_FAILURE() << "PSRUN_SIM_SEED=" << seed << ": " << referee.complaints().front();
  }
  // A change that only moves code leaves this as it was.
  std::cout << "digest of all traces: " << std::hex << digest << std::dec << "\n";
  if (only >= 0 || failed > 0) return;
  for (const int status : statuses) {
    EXPECT_GT(verdicts[status], 0) << "no seed ends with status " << status;
  }
}

TEST(Simulator, ThousandsOfSeedsKeepEveryInvariant) {
  run_seeds([](int seed) { return make_scenario(seed); }, 10000, {0, 1, 3, 124, 125, 127, 143});
}

TEST(Simulator, ElasticSeedsKeepEveryInvariant) {
  run_seeds(make_elastic_scenario, 3000, {0, 3, 124, 125, 143});
}

TEST(Simulator, SurvivalSeedsKeepEveryInvariant) {
  run_seeds(make_survival_scenario, 500, {0, 125});
}

/// Its leader is busy, and dies just as an attempt starts.
Scenario failover_of(int nodes, int seed) {
  Scenario scenario = make_elastic_scenario(4 * seed + 3);
  ClusterSpec& cluster = scenario.spec.cluster;
  scenario.arrivals.resize(cluster.node_count = nodes);
  cluster.min_nodes = 1;
  cluster.other_masters = {{address_of(1)}, {address_of(2)}};
  scenario.spec.timeouts.last_call = 5s;
  scenario.lag = 20ms;
  scenario.fault_in_attempt = {{Fault::Kind::kCrash, Fault::kLeader, kSlowExec / 2, 1min}};
  return scenario;
}

TEST(Simulator, TwoOfThreeElectWhenTheLeaderDiesAsTheJobStarts) {
  run_seeds([](int seed) { return failover_of(3, seed); }, 100, {0});
}

TEST(Simulator, ALostNodeIsNoVoterWhenTheNextAttemptStarts) {
  const auto story = [](int seed) {
    Scenario scenario = failover_of(4, seed);
    scenario.fault_in_attempt.insert(scenario.fault_in_attempt.begin(),
                                     {Fault::Kind::kMute, 1, 1s, 20s});
    return scenario;
  };
  run_seeds(story, 100, {0});
}

/// The second leader has only the name of a node that the first had struck from the voters. That
/// node comes back and votes again, so the others must learn where to call it.
TEST(Simulator, ANodeThatLeftUnderOneLeaderCanBeCalledUnderTheNext) {
  const auto story = [](int seed) {
    Scenario scenario = failover_of(4, seed);
    scenario.story = Scenario::Story::kChaos;
    scenario.spec.cluster.min_nodes = 4;
    scenario.spec.timeouts.join = 1min;
    scenario.fault_in_attempt.clear();
    scenario.faults = {{Fault::Kind::kPartition, 3, 2s, 10s},
                       {Fault::Kind::kCrash, Fault::kLeader, 7s, 4s},
                       {Fault::Kind::kCrash, Fault::kLeader, 15s, 4s}};
    return scenario;
  };
  run_seeds(story, 20, {0});
}

TEST(Simulator, DeliversEveryKindOfEventAndSeesEveryKindOfAction) {
  std::uint64_t events = 0;
  std::uint64_t actions = 0;
  for (int seed = 0; seed < 1000; ++seed) {
    const Scenario scenario = seed % 9 == 0 ? make_elastic_scenario(seed) : make_scenario(seed);
    World world(scenario);
    const Referee& referee = world.run();
    events |= referee.event_kinds();
    actions |= referee.action_kinds();
  }
  EXPECT_EQ(std::countr_one(events), std::variant_size_v<Event>)
      << "the first kind never delivered";
  EXPECT_EQ(std::countr_one(actions), std::variant_size_v<Action>)
      << "the first kind never asked for";
}

TEST(Simulator, OneSeedGivesOneTrace) {
  std::set<std::uint64_t> traces;
  for (int seed = 0; seed < 200; ++seed) {
    const Scenario scenario = make_scenario(seed);
    const std::uint64_t trace = World(scenario).run().trace();
    ASSERT_EQ(World(scenario).run().trace(), trace) << "seed " << seed;
    traces.insert(trace);
  }
  EXPECT_EQ(traces.size(), 200U);
}

TEST(Simulator, AThousandNodesNameTheCulprit) {
  const Scenario scenario = make_scenario(11, setting("PSRUN_SIM_NODES", 1000));
  ASSERT_EQ(scenario.story, Scenario::Story::kCascade);
  World world(scenario);
  EXPECT_EQ(world.run().complaints(), Strings());
}

TEST(Simulator, AThousandElasticNodesOutliveTheirLeader) {
  Scenario scenario = failover_of(setting("PSRUN_SIM_NODES", 1000), 1);
  scenario.spec.roles = {make_role(kServerRole), make_role(kTrainerRole)};
  scenario.spec.roles[0].count = {0};
  scenario.spec.roles[1].count = {1, Count::Per::kNode};
  scenario.spec.builtin_servers = scenario.through_wire = false;
  scenario.spec.end_with.clear();
  scenario.loss_percent = 0;
  scenario.lag = {};
  scenario.fault_in_attempt[0].at = 1s;
  World world(scenario);
  const Referee& referee = world.run();
  EXPECT_EQ(referee.complaints(), Strings());
  EXPECT_EQ(referee.verdict().value_or(Outcome()).attempts, 2);
}

}  // namespace
}  // namespace psrun::sim

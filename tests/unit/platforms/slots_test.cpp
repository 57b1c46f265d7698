#include "planner/slots.hpp"

#include "unit/refusal.hpp"

namespace psrun {
namespace {

JobSpec on_three_hosts(Count count = {}, const std::vector<int>& nodes = {}) {
  JobSpec spec{.roles = {make_role(kTrainerRole)},
               .cluster = {.node_count = 3, .hosts = {"a", "b", "c"}}};
  spec.roles[0].count = count;
  spec.roles[0].nodes = nodes;
  return spec;
}

std::string shares(const JobSpec& spec) {
  Strings counts;
  for (int rank = 0; rank < 3; ++rank)
    counts.push_back(cat(count_on_node(spec, spec.roles[0], {rank, 3}, {})));
  return join(counts, " ");
}

std::string filled(const std::vector<Slots>& slots, int count, const std::vector<int>& nodes = {}) {
  JobSpec spec = on_three_hosts({count}, nodes);
  fill_slots(slots, spec);
  return shares(spec);
}

// The examples in mpirun's manual.
TEST(Slots, ACountFillsHostAfterHost) {
  EXPECT_EQ(filled({{4}, {4}, {4}}, 6), "4 2 0");
  EXPECT_EQ(filled({{4}, {4}, {4}}, 12), "4 4 4");
  EXPECT_EQ(filled({{4}, {4}, {4}}, 14), "5 5 4");
  EXPECT_EQ(filled({{4, 4}, {4, 4}, {4}}, 14), "4 4 6");
}

TEST(Slots, ACountBeyondEveryLimitStillRuns) {
  EXPECT_EQ(filled({{1, 1}, {1, 2}, {1, 1}}, 6), "2 3 1");
}

TEST(Slots, OnlyTheTrainersNodesCount) {
  EXPECT_EQ(filled({{4}, {1}, {4}}, 3, {1, 2}), "0 1 2");
  JobSpec spec = on_three_hosts({}, {0, 2});
  take_all_slots({{2}, {9}, {2}}, spec);
  EXPECT_EQ(shares(spec), "2 0 2");
}

TEST(Slots, ACountForEachNodeStaysAndItsExcessIsNamed) {
  const std::vector<Slots> slots = {{4}, {1}, {2}};
  JobSpec spec = on_three_hosts({2, Count::Per::kNode});
  fill_slots(slots, spec);
  EXPECT_EQ(shares(spec), "2 2 2");
  EXPECT_EQ(overfilled_hosts(slots, spec, {}), Strings{"b (2 in 1 slot)"});
}

TEST(Slots, TooManyAreRefused) {
  JobSpec spec = on_three_hosts();
  EXPECT_TRUE(says(refusal([&] { take_all_slots({{kMaxProcesses}, {1}, {1}}, spec); }), "limit"));
}

}  // namespace
}  // namespace psrun

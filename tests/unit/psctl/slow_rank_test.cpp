#include <gtest/gtest.h>

#include "cli/psctl/slow_rank.hpp"

namespace psrun {
namespace {

std::string slowest_of(const std::vector<int>& waits, int samples = 500) {
  std::vector<Sampled> trainers;
  for (const int wait : waits)
    trainers.push_back(
        {cat(trainers.size()), {{"waiting_for_peers", wait}, {"computing", samples - wait}}});
  const Sampled* slowest = find_slowest(trainers);
  return slowest != nullptr ? slowest->name : "nobody";
}

TEST(SlowRank, IsTheOneThatDoesNotWait) {
  EXPECT_EQ(slowest_of({90, 10, 85}), "1");
  EXPECT_EQ(slowest_of({10, 90}), "0");
}

TEST(SlowRank, IsNobodyAmongEqualsOrBesideOneThatIsFastOrOnFewSamples) {
  EXPECT_EQ(slowest_of({200, 180, 215}), "nobody");
  EXPECT_EQ(slowest_of({10, 12, 200}), "nobody");
  EXPECT_EQ(slowest_of({4, 1, 4}, 20), "nobody");
  EXPECT_EQ(slowest_of({0}), "nobody");
}

/// Each trainer's percentages of waiting for peers and for input.
std::string slowest_with_loaders(const std::vector<std::pair<int, int>>& shares) {
  std::vector<Sampled> trainers;
  for (const auto& [peers, input] : shares) {
    trainers.push_back({cat(trainers.size()),
                        {{"waiting_for_peers", 5 * peers},
                         {"waiting_for_input", 5 * input},
                         {"computing", 5 * (100 - peers - input)}}});
  }
  const Sampled* slowest = find_slowest(trainers);
  return slowest != nullptr ? slowest->name : "nobody";
}

TEST(SlowRank, IsNobodyIfEveryLoaderIsTooSlowThoughOneIsBehind) {
  EXPECT_EQ(slowest_with_loaders({{60, 33}, {6, 88}, {60, 35}}), "nobody");
  EXPECT_EQ(slowest_with_loaders({{7, 88}, {32, 59}, {31, 60}}), "nobody");
}

TEST(SlowRank, IsNamedThoughAllWaitForInputNowAndThen) {
  EXPECT_EQ(slowest_with_loaders({{84, 10}, {9, 85}, {85, 10}}), "1");
  EXPECT_EQ(slowest_with_loaders({{20, 10}, {3, 10}, {19, 10}}), "1");
}

TEST(SlowRank, StacksTellALoadersThreadFromAPeerAndNameTheUsersOwnLine) {
  Sampled trainer{"0", {{"waiting_for_peers", 100}}};
  trainer.add_stacks(
      "py-spy> Sampling process 10 times a second\n"
      "<module> (/job/a.py:9);next (/env/lib/python3/torch/utils/data/dataloader.py:7) 75\n"
      "<module> (/job/a.py:12);backward (/env/lib/python3/torch/_tensor.py:5) 25\n"
      "_bootstrap (/env/lib/python3/threading.py:1) 100\n");
  EXPECT_DOUBLE_EQ(trainer.waiting(), 0.25);
  EXPECT_EQ(trainer.places, (std::map<std::string, int>{{"<module> (/job/a.py:9)", 75},
                                                        {"<module> (/job/a.py:12)", 25}}));
}

}  // namespace

}  // namespace psrun

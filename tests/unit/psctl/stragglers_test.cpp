#include "cli/psctl/stragglers.hpp"

#include <gtest/gtest.h>

namespace psrun {
namespace {

/// An x for each straggler.
std::string marks(const std::vector<Pace>& processes) {
  std::string text;
  for (const bool behind : find_stragglers(processes)) text += behind ? 'x' : '.';
  return text;
}

std::string trainers(const std::vector<std::int64_t>& steps, std::int64_t total) {
  std::vector<Pace> processes;
  for (const std::int64_t done : steps) processes.push_back({"trainer", done, total, true});
  return marks(processes);
}

TEST(Stragglers, AreWellBehindTheMedian) {
  EXPECT_EQ(trainers({50, 39, 41, 50, 52}, 100), ".x...");
  EXPECT_EQ(trainers({50, 10}, 100), ".x");
  EXPECT_EQ(trainers({10, 10, 50, 50}, 100), "xx..");
}

TEST(Stragglers, OneThatRunsAheadMarksNobody) { EXPECT_EQ(trainers({10, 11, 90}, 100), "..."); }

TEST(Stragglers, SmallGapsAreNoise) {
  EXPECT_EQ(trainers({0, 1, 1}, 3), "...");
  EXPECT_EQ(trainers({0, 2, 2}, 3), "x..");
  EXPECT_EQ(trainers({0, 190, 190}, 10000), "...");
  EXPECT_EQ(trainers({0, 210, 210}, 10000), "x..");
}

TEST(Stragglers, NeedPeersOfTheirRoleThatReport) {
  EXPECT_EQ(marks({}), "");
  EXPECT_EQ(marks({{"a", 1, 100, true}, {"b", 90, 100, true}, {"b", 0, 0, true}}), "...");
}

TEST(Stragglers, AreJudgedByTheirShare) {
  EXPECT_EQ(marks({{"a", 5, 10, true}, {"a", 500, 1000, true}, {"a", 600, 9000, true}}), "..x");
  EXPECT_EQ(trainers({100, INT64_MAX}, 100), "..");
}

TEST(Stragglers, ThoseThatHaveEndedSetThePaceButAreNotMarked) {
  EXPECT_EQ(marks({{"a", 10, 100, true}, {"a", 100, 100, false}}), "x.");
  EXPECT_EQ(marks({{"a", 10, 100, false}, {"a", 100, 100, true}}), "..");
}

}  // namespace
}  // namespace psrun

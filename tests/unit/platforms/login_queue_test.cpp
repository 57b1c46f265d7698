#include "platforms/login_queue.hpp"

#include <gtest/gtest.h>

namespace psrun {
namespace {

using Nodes = std::vector<std::size_t>;

constexpr Time kStart = Time() + 100s;

Nodes take_all(LoginQueue& queue, Time now) {
  Nodes taken;
  while (const auto node = queue.take(now)) taken.push_back(*node);
  return taken;
}

TEST(LoginQueue, EightBeginInOrderAndEachLoginOrSlowOneMakesRoom) {
  LoginQueue queue;
  for (std::size_t node = 0; node < 12; ++node) queue.add(node);
  EXPECT_EQ(take_all(queue, kStart), (Nodes{0, 1, 2, 3, 4, 5, 6, 7}));
  queue.logged_in(3);
  EXPECT_EQ(take_all(queue, kStart + 1s), Nodes{8});
  EXPECT_EQ(queue.next_deadline(), kStart + LoginQueue::kSlowLogin);
  EXPECT_EQ(take_all(queue, queue.next_deadline()), (Nodes{9, 10, 11}));
  EXPECT_EQ(queue.next_deadline(), kNever);
}

TEST(LoginQueue, ADroppedLoginIsTriedAgainAfterAPauseButNotForEver) {
  LoginQueue queue;
  queue.add(0);
  int tries = 0;
  for (Time now = kStart; !queue.empty(); now = queue.next_deadline()) {
    tries += static_cast<int>(take_all(queue, now).size());
    EXPECT_EQ(queue.retry(now, 0), tries < LoginQueue::kTries);
    EXPECT_GT(queue.next_deadline(), now);
  }
  EXPECT_EQ(tries, LoginQueue::kTries);
}

}  // namespace
}  // namespace psrun

#include "health/channel.hpp"

#include <gtest/gtest.h>

namespace psrun {
namespace {

using Kind = Arrival::Kind;

constexpr std::size_t kLimit = 1000;
constexpr int kNoFd = -1;

TEST(Channel, TheEndOfAConnectionIsToldAfterItsLastMessage) {
  const ChannelKeys keys = derive_keys("a secret", "a job");
  Channel leader("inproc://roles", kLimit, kLimit);
  leader.use_keys(keys);
  const int port = leader.listen("127.0.0.1", 0);
  // The leader reads late, as when it is busy, so the end may well overtake the message.
  for (int round = 0; round < 20; ++round) {
    {
      Channel follower("inproc://roles", kLimit, kLimit);
      follower.use_keys(keys);
      follower.follow(cat("127.0.0.1:", port));
      while (!follower.reaches_leader()) {
        for (Channel* end : {&leader, &follower}) end->wait(kNoFd, monotonic_now() + 1ms);
      }
      follower.send_to_leader("last words");
    }
    std::vector<Arrival> heard;
    for (const Time deadline = monotonic_now() + 20s; heard.size() < 2;) {
      ASSERT_LT(monotonic_now(), deadline) << "after " << heard.size() << " arrivals";
      for (const Arrival& arrival : leader.wait(kNoFd, deadline)) heard.push_back(arrival);
    }
    EXPECT_EQ(heard[0].bytes, "last words");
    EXPECT_EQ(heard[1].kind, Kind::kNodeDropped);
    EXPECT_EQ(heard[1].route, heard[0].route);
  }
}

}  // namespace
}  // namespace psrun

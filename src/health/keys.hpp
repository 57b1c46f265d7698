#pragma once

#include <array>
#include <string>
#include <string_view>

namespace psrun {

/// CURVE keys. Every node of a job derives the same two pairs, and nobody else can.
struct ChannelKeys {
  using Key = std::array<unsigned char, 32>;
  Key leader_secret, leader_public, follower_secret, follower_public;
};

/// `job` keeps apart jobs that have the same secret, or none.
ChannelKeys derive_keys(std::string_view secret, std::string_view job);

/// A CURVE secret key for the roles, as Z85.
std::string random_server_key();

}  // namespace psrun

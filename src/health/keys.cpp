#include "health/keys.hpp"

#include <sodium.h>
#include <zmq.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace psrun {
namespace {

using Key = ChannelKeys::Key;

Key derive(std::string_view label, std::string_view secret, std::string_view job) {
  if (sodium_init() < 0) throw Error(kExitCannotGoOn, "cannot start libsodium");
  const std::string input = cat(label, "/", job.size(), "/", job, secret);
  Key key{};
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(input.data()),
                     input.size(), nullptr, 0);
  return key;
}

}  // namespace

ChannelKeys derive_keys(std::string_view secret, std::string_view job) {
  ChannelKeys keys{.leader_secret = derive("psrun health channel/leader", secret, job),
                   .follower_secret = derive("psrun health channel/follower", secret, job)};
  crypto_scalarmult_base(keys.leader_public.data(), keys.leader_secret.data());
  crypto_scalarmult_base(keys.follower_public.data(), keys.follower_secret.data());
  return keys;
}

std::string random_server_key() {
  Key key{};
  std::ranges::copy(from_hex(random_hex(2 * key.size())), key.begin());
  std::array<char, 41> text{};
  return zmq_z85_encode(text.data(), key.data(), key.size());
}

}  // namespace psrun

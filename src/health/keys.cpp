#include "health/keys.hpp"

#include <sodium.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace psrun {

ChannelKeys derive_keys(std::string_view secret, std::string_view job) {
  if (sodium_init() < 0) throw Error(kExitCannotGoOn, "cannot start libsodium");
  ChannelKeys keys{};
  const auto derive = [&](std::string_view side, auto& secret_key, auto& public_key) {
    const std::string input = cat("psrun health channel/", side, "/", job.size(), "/", job, secret);
    crypto_generichash(secret_key.data(), secret_key.size(),
                       reinterpret_cast<const unsigned char*>(input.data()), input.size(), nullptr,
                       0);
    crypto_scalarmult_base(public_key.data(), secret_key.data());
  };
  derive("leader", keys.leader_secret, keys.leader_public);
  derive("follower", keys.follower_secret, keys.follower_public);
  return keys;
}

}  // namespace psrun

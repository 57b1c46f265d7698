#pragma once

#include <variant>

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "orchestrator/node/identity.hpp"
#include "runtime/launch_config.hpp"
#include "spawner/signals.hpp"

namespace psrun {

ChannelKeys channel_keys(const LaunchConfig& launch);

/// Finds out which node this machine is, fills in its address, and opens the channel: listening if
/// it leads, dialling otherwise. Waits for names that do not resolve yet. Gives a Cause if it is
/// stopped or runs out of time meanwhile, and throws Error if it cannot take part.
/// `resolver` goes on looking up the rest of a list in --master.
std::variant<NodeIdentity, Cause> join_job(LaunchConfig& launch, Channel& channel,
                                           std::optional<Resolver>& resolver, SignalInbox& signals);

}  // namespace psrun

#pragma once

#include <variant>

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "orchestrator/node/identity.hpp"
#include "runtime/cluster/switchboard.hpp"
#include "spawner/signals.hpp"

namespace psrun {

ChannelKeys channel_keys(const LaunchConfig& launch);

Strings names_to_look_up(const LaunchConfig& launch);

/// For a wait before the event loop: why it must end, if a signal has come.
std::optional<Cause> interruption(SignalInbox& signals);

/// Finds out which node this machine is, fills in its address, and opens the channel: listening if
/// it leads, dialling otherwise. Waits for names that do not resolve yet. Gives a Cause if it is
/// stopped or runs out of time meanwhile, and throws Error if it cannot take part.
std::variant<NodeIdentity, Cause> join_job(LaunchConfig& launch, Channel& channel,
                                           const Resolver& resolver, Switchboard& switchboard,
                                           SignalInbox& signals);

/// For a leader whose address was a guess, once another node has reached it.
void take_address_towards(const std::string& peer, LaunchConfig& launch);

}  // namespace psrun

#include "runtime/joining.hpp"

#include <poll.h>

#include <array>

#include "base/names.hpp"
#include "health/resolver.hpp"
#include "logging/messages.hpp"
#include "planner/location.hpp"
#include "runtime/program_versions.hpp"
#include "spawner/port_claims.hpp"

namespace psrun {
namespace {

constexpr Duration kNoticeAfter = 1s;

std::optional<Cause> interruption(SignalInbox& signals) {
  const SignalInbox::News news = signals.read();
  if (news.guardian_died) return cause_of({kExitCannotGoOn, "psrun was killed"});
  for (const int signal : news.signals) {
    if (!is_stop_request(signal)) continue;
    return Cause{Cause::Kind::kStopRequest, kExitSignalBase + signal,
                 reason::Stopped{signal_name(signal)}};
  }
  return std::nullopt;
}

std::optional<Cause> await_names(const Resolver& resolver, const Timeouts& limits,
                                 SignalInbox& signals) {
  const Duration limit = std::min(limits.join, limits.job);
  const Time give_up_at = after(monotonic_now(), limit);
  Time notice_at = monotonic_now() + kNoticeAfter;
  for (Strings names; !(names = resolver.unresolved()).empty();) {
    if (monotonic_now() >= give_up_at) {
      return Cause{Cause::Kind::kTimeLimit, kExitTimedOut, reason::Unresolved{limit, names}};
    }
    if (monotonic_now() >= notice_at) {
      log::info(cat("waiting for the name of ", abridged(names), " to resolve"));
      notice_at = kNever;
    }
    std::array<pollfd, 2> watched = {{{resolver.fd(), POLLIN}, {signals.fd(), POLLIN}}};
    ::poll(watched.data(), watched.size(), poll_timeout(std::min(give_up_at, notice_at)));
    if (auto cause = interruption(signals)) return cause;
  }
  return std::nullopt;
}

/// Says whether this node leads.
bool open_channel(LaunchConfig& launch, const Location& location, Channel& channel) {
  const int port = launch.spec.cluster.control_port;
  if (launch.spec.cluster.alone()) {
    channel.lead();
    return true;
  }
  if (launch.secret.empty()) {
    log::info(
        "no secret was given: the channel's keys come from the job's id and port, which "
        "keeps stray jobs apart but is not a secret");
  }
  // Counts and hosts stay out of the keys, so that a node that differs in them can be told so.
  const ChannelKeys keys = derive_keys(launch.secret, cat(port, "/", launch.spec.job_id));
  if (location.leads != Location::Leads::kNo) {
    if (channel.lead_at(location.leader_address, port, keys)) return true;
    // The holder may be this job's leader, so the node still dials it: then both are told.
    if (location.leads == Location::Leads::kYes) {
      launch.trouble = Error(kExitCannotGoOn, cat("cannot lead: ", describe_taken_port(port), "; ",
                                                  launch.platform.on_taken_port));
    }
  }
  channel.follow(location.leader_address, port, keys);
  return false;
}

}  // namespace

std::variant<NodeIdentity, Cause> join_job(LaunchConfig& launch, Channel& channel,
                                           SignalInbox& signals) {
  const ClusterSpec& cluster = launch.spec.cluster;
  Location location{.address = launch.machine.address, .name = launch.machine.address};
  if (!cluster.alone() || cluster.leader != location.address || !cluster.interface.empty()) {
    const auto& known = launch.platform.addresses;
    Strings unknown = hosts_to_resolve(cluster);
    std::erase_if(unknown, [&](const std::string& host) { return known.contains(host); });
    const Resolver resolver(unknown);
    if (auto cause = await_names(resolver, launch.spec.timeouts, signals)) return *cause;
    NetworkView network{.resolved = resolver.addresses(), .source_towards = source_address_towards};
    network.resolved.insert(known.begin(), known.end());
    for (auto& [name, address] : list_interfaces()) network.interfaces.push_back({name, address});
    location = locate(cluster, network);
  }
  launch.machine.address = location.address;
  launch.machine.name = location.name;
  launch.machine.interface = location.interface;
  const bool leads = open_channel(launch, location, channel);
  return NodeIdentity{.id = std::stoull("1" + random_hex(14), nullptr, 16),
                      .rank = leads ? 0 : location.rank,
                      .address = location.address,
                      .name = location.name,
                      .leads = leads,
                      .programs = survey_programs(launch)};
}

}  // namespace psrun

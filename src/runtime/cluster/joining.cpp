#include "runtime/cluster/joining.hpp"

#include <poll.h>

#include <array>

#include "base/names.hpp"
#include "logging/messages.hpp"
#include "planner/location.hpp"
#include "runtime/cluster/program_versions.hpp"
#include "spawner/port_claims.hpp"

namespace psrun {
namespace {

constexpr Duration kNoticeAfter = 1s;

std::optional<Cause> await_names(const Resolver& resolver, const JobSpec& spec,
                                 SignalInbox& signals) {
  const Duration limit = std::min(spec.timeouts.join, spec.timeouts.job);
  const Time give_up_at = after(monotonic_now(), limit);
  Time look_again_at = monotonic_now() + kNoticeAfter;
  bool said = false;
  for (Strings names; !(names = resolver.unresolved()).empty();) {
    if (monotonic_now() >= give_up_at) {
      return Cause{Cause::Kind::kTimeLimit, kExitTimedOut, reason::Unresolved{limit, names}};
    }
    if (monotonic_now() >= look_again_at) {
      if (can_locate(spec.cluster, names)) break;
      if (const Strings six = resolver.only_ipv6();
          !six.empty() && !can_locate(spec.cluster, six)) {
        throw usage_error(cat(abridged(six), " has only an IPv6 address, and psrun needs IPv4; ",
                              "give a name or address of that kind"));
      }
      if (!std::exchange(said, true))
        log::info(cat("waiting for the name of ", abridged(names), " to resolve"));
      look_again_at += kNoticeAfter;
    }
    std::array<pollfd, 2> watched = {{{resolver.fd(), POLLIN}, {signals.fd(), POLLIN}}};
    ::poll(watched.data(), watched.size(), poll_timeout(std::min(give_up_at, look_again_at)));
    if (auto cause = interruption(signals)) return cause;
  }
  return std::nullopt;
}

/// Without a secret, anyone can work out the channel's keys.
Gate gate_of(const LaunchConfig& launch, const Location& location) {
  if (!launch.secret.empty() || launch.spec.cluster.trust_network) return {};
  return {true, {location.listed_addresses.begin(), location.listed_addresses.end()}};
}

/// The second port is this job's own, so it tells whether another of its nodes here leads already.
bool take_leaders_ports(const JobSpec& spec, const Location& location, Channel& channel) {
  const std::string address = location.address_is_guess ? kAllAddresses : location.leader_address;
  const auto second = second_control_port(spec);
  const bool has_second = second && channel.listen(address, *second) != 0;
  if (second && !has_second && location.leads != Location::Leads::kYes) return false;
  return channel.listen(address, spec.cluster.control_port) != 0 || has_second;
}

/// Says whether this node has the leader's port.
bool open_channel(LaunchConfig& launch, const Location& location, const Gate& gate,
                  Channel& channel, Switchboard& switchboard) {
  const ClusterSpec& cluster = launch.spec.cluster;
  if (cluster.alone()) return true;
  if (gate.keys_are_public) {
    log::info(cat(
        "no secret was given: the job's id and port are not a secret, so a free seat goes to ",
        gate.addresses.empty() ? "whoever asks first" : "whoever asks first from a listed host"));
    switchboard.keep_to(location);
    if (!location.own_listed.empty()) channel.dial_from(location.own_listed);
  }
  channel.use_keys(channel_keys(launch));
  const int port = cluster.control_port;
  if (location.leads != Location::Leads::kNo) {
    if (take_leaders_ports(launch.spec, location, channel)) return true;
    // The holder may be this job's leader, so the node still dials it: then both are told.
    if (location.leads == Location::Leads::kYes) {
      launch.trouble = Error(kExitCannotGoOn, cat("cannot lead: ", describe_taken_port(port), "; ",
                                                  launch.platform.on_taken_port));
    }
  }
  if (!location.leader_address.empty()) switchboard.seek_leader(location);
  return false;
}

/// In an elastic job every node listens, where --master says if it can.
int listen_as_follower(const ClusterSpec& cluster, const Location& location,
                       const NetworkView& network, Channel& channel) {
  std::vector<int> ports;
  for (const auto& [host, port] : cluster.other_masters) {
    if (value_or(network.resolved, host) == location.address)
      ports.push_back(port != 0 ? port : cluster.control_port);
  }
  ports.push_back(cluster.control_port);
  if (location.address == location.leader_address) std::erase(ports, cluster.control_port);
  for (const int port : ports) {
    if (channel.listen(location.address, port) != 0) return port;
  }
  return channel.listen(location.address, 0);
}

}  // namespace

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

ChannelKeys channel_keys(const LaunchConfig& launch) {
  // Counts and hosts stay out of the keys, so that a node that differs in them can be told so.
  const JobSpec& spec = launch.spec;
  const int port = second_control_port(spec).value_or(spec.cluster.control_port);
  return derive_keys(launch.secret, cat(port, "/", spec.job_id));
}

Strings names_to_look_up(const LaunchConfig& launch) {
  Strings names = hosts_to_resolve(launch.spec.cluster);
  std::erase_if(names, [&](auto& host) { return launch.platform.addresses.contains(host); });
  return names;
}

std::variant<NodeIdentity, Cause> join_job(LaunchConfig& launch, Channel& channel,
                                           const Resolver& resolver, Switchboard& switchboard,
                                           SignalInbox& signals) {
  const ClusterSpec& cluster = launch.spec.cluster;
  Location location{.address = launch.machine.address, .name = launch.machine.address};
  NetworkView network{.source_towards = source_address_towards};
  if (!cluster.alone() || cluster.leader != location.address || !cluster.interface.empty()) {
    const auto& known = launch.platform.addresses;
    if (auto cause = await_names(resolver, launch.spec, signals)) return *cause;
    network.resolved = resolver.addresses();
    network.resolved.insert(known.begin(), known.end());
    for (auto& [name, address] : list_interfaces()) network.interfaces.push_back({name, address});
    location = locate(cluster, network);
  }
  launch.machine.address = location.address;
  launch.machine.name = location.name;
  launch.machine.interface = location.interface;
  const Gate gate = gate_of(launch, location);
  const bool leads = open_channel(launch, location, gate, channel, switchboard);
  launch.address_is_guess = leads && location.address_is_guess;
  NodeIdentity identity{.id = std::stoull("1" + random_hex(14), nullptr, 16),
                        .rank = leads && !cluster.elastic() ? 0 : location.rank,
                        .address = location.address,
                        .name = location.name,
                        .leads = leads,
                        .programs = survey_programs(launch),
                        .server_key = random_server_key(),
                        .gate = gate,
                        .address_is_guess = launch.address_is_guess};
  if (cluster.elastic()) {
    identity.endpoint =
        leads ? cat(launch.address_is_guess ? cluster.leader : location.leader_address, ":",
                    cluster.control_port)
              : cat(location.address, ":", listen_as_follower(cluster, location, network, channel));
  }
  return identity;
}

void take_address_towards(const std::string& peer, LaunchConfig& launch) {
  const std::string own = source_address_towards(peer);
  if (own.empty() || is_loopback(own)) return;
  launch.address_is_guess = false;
  launch.machine.address = launch.machine.name = own;
  for (const auto& [interface, address] : list_interfaces()) {
    if (address == own) launch.machine.interface = interface;
  }
}

}  // namespace psrun

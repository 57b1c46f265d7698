#include "planner/location.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/names.hpp"
#include "planner/placement.hpp"

namespace psrun {
namespace {

class Locator {
 public:
  Locator(const ClusterSpec& cluster, const NetworkView& network)
      : cluster_(cluster), network_(network) {
    for (const auto& [host, address] : network.resolved) {
      if (!is_loopback(address) && (far_peer_.empty() || !is_local(address))) far_peer_ = address;
    }
  }

  Location from_host_list() const {
    const int rank = own_rank();
    const std::string& name = cluster_.hosts[rank];
    for (const std::string& host : cluster_.hosts) {
      if (far_peer_.empty() || !is_loopback(reachable(host))) continue;
      throw usage_error(cat(host, " is a loopback address, which the job's other machines cannot ",
                            "reach; list this machine by its network address"));
    }
    const std::string address = cluster_.interface.empty() ? reachable(name) : interface_address();
    if (!is_local(address)) {
      throw usage_error(cat(name, name == address ? "" : cat(" (", address, ")"),
                            " is not an address of this machine, which has ", own_addresses(),
                            "; correct --node_ip or --rank"));
    }
    Location location =
        complete(rank, rank == 0 ? Location::Leads::kYes : Location::Leads::kNo, address, name);
    for (const std::string& host : cluster_.hosts)
      location.listed_addresses.push_back(reachable(host));
    if (is_local(reachable(name))) location.own_listed = reachable(name);
    return location;
  }

  Location from_leader_address() const {
    const std::string leader = reachable(cluster_.leader);
    std::string address = is_local(leader) ? leader : network_.source_towards(leader);
    if (!cluster_.own_host.empty()) address = reachable(cluster_.own_host);
    if (!cluster_.interface.empty()) address = interface_address();
    if (!is_local(address)) {
      throw usage_error(cat("this machine has no address that reaches the leader ", cluster_.leader,
                            "; give one of ", own_addresses(), " with --node_ip"));
    }
    auto leads = Location::Leads::kNo;
    const bool at_leader = cluster_.own_host.empty() ? is_local(leader) : address == leader;
    if (!cluster_.rank && at_leader) leads = Location::Leads::kIfPortIsFree;
    const bool address_given = !cluster_.own_host.empty() || !cluster_.interface.empty();
    if (cluster_.rank == 0 && !cluster_.alone() && !is_local(leader) && !address_given) {
      throw usage_error(
          cat("this node claims rank 0, but the leader ", cluster_.leader, " is another machine; ",
              "correct the rank or, behind NAT, give the address to bind with --node_ip"));
    }
    if (cluster_.rank == 0 || cluster_.alone()) leads = Location::Leads::kYes;
    Location location = complete(cluster_.rank, leads, address,
                                 cluster_.own_host.empty() ? address : cluster_.own_host);
    location.address_is_guess = leads != Location::Leads::kNo && !address_given && must_guess();
    return location;
  }

 private:
  bool must_guess() const {
    if (cluster_.alone() || !far_peer_.empty()) return false;
    // In an elastic job the others must be able to tell each other where the leader is.
    if (cluster_.leader_is_localhost) return !cluster_.elastic();
    const auto is_outward = [](const auto& interface) { return !is_loopback(interface.address); };
    return !is_numeric_address(cluster_.leader) &&
           std::ranges::count_if(network_.interfaces, is_outward) > 1;
  }

  bool is_local(const std::string& address) const {
    return is_loopback(address) || !interface_with(address).empty();
  }

  std::string interface_with(const std::string& address) const {
    for (const auto& interface : network_.interfaces) {
      if (interface.address == address) return interface.name;
      if (is_loopback(interface.address) && is_loopback(address)) return interface.name;
    }
    return "";
  }

  std::string own_addresses() const {
    Strings known;
    for (const auto& [name, address] : network_.interfaces)
      known.push_back(cat(address, " on ", name));
    return abridged(known);
  }

  std::string interface_address() const {
    for (const auto& [name, address] : network_.interfaces) {
      if (name == cluster_.interface) return address;
    }
    throw usage_error(cat("--interface: ", cluster_.interface, " is not an interface with an IPv4 ",
                          "address; this machine has ", own_addresses()));
  }

  /// Many systems resolve their own name to 127.0.1.1, which no other machine could use.
  std::string reachable(const std::string& host) const {
    const std::string& address = network_.resolved.at(host);
    const bool own_name = is_loopback(address) && !is_numeric_address(host) && host != "localhost";
    if (!own_name || cluster_.alone()) return address;
    if (far_peer_.empty() && !cluster_.hosts.empty()) return address;
    if (!cluster_.interface.empty()) return interface_address();
    std::string source = network_.source_towards(far_peer_.empty() ? kAnywhere : far_peer_);
    if (!source.empty()) return source;
    for (const auto& [name, other] : network_.interfaces) {
      if (!is_loopback(other) && !other.starts_with("169.254.")) return other;
    }
    return address;
  }

  int own_rank() const {
    const Strings& hosts = cluster_.hosts;
    const std::string& own = cluster_.own_host;
    std::vector<int> matches;
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      if (hosts[rank] == own) return rank;
      const std::string address = reachable(hosts[rank]);
      if (own.empty() ? is_local(address) : address == reachable(own)) matches.push_back(rank);
    }
    if (own.empty() && cluster_.rank) return *cluster_.rank;
    if (matches.size() == 1) return matches.front();
    if (!matches.empty()) {
      throw usage_error(cat("both ", hosts[matches[0]], " and ", hosts[matches[1]],
                            " are this machine; say which node it is with --node_ip"));
    }
    throw usage_error(
        cat(own.empty() ? cat("this machine (", own_addresses(), ")") : "--node_ip " + own,
            " is not among the job's hosts (", abridged(hosts), "); add it there"));
  }

  Location complete(std::optional<int> rank, Location::Leads leads, const std::string& address,
                    const std::string& name) const {
    std::string leader = reachable(cluster_.leader);
    // Behind NAT, the leader binds its own address and the others use the public one.
    if (leads == Location::Leads::kYes && !is_local(leader)) leader = address;
    return {rank, leads, address, name, interface_with(address), leader};
  }

  /// Stands for the default route. Nothing is ever sent to it.
  static constexpr const char* kAnywhere = "198.51.100.1";

  const ClusterSpec& cluster_;
  const NetworkView& network_;
  std::string far_peer_;  ///< Any of the job's addresses that is not loopback.
};

}  // namespace

std::optional<int> second_control_port(const JobSpec& spec) {
  const ClusterSpec& cluster = spec.cluster;
  if (!spec.meeting_port || cluster.control_port_given || cluster.elastic()) return std::nullopt;
  return *spec.meeting_port + (*spec.meeting_port < 20000 ? 10000 : -10000);
}

Strings hosts_to_resolve(const ClusterSpec& cluster) {
  Strings hosts = cluster.hosts;
  Strings more = {cluster.leader, cluster.own_host};
  for (const Endpoint& master : cluster.other_masters) more.push_back(master.host);
  for (const std::string& host : more) {
    if (!host.empty() && !has(hosts, host)) hosts.push_back(host);
  }
  return hosts;
}

bool can_locate(const ClusterSpec& cluster, const Strings& unresolved) {
  if (has(unresolved, cluster.own_host)) return false;
  if (cluster.other_masters.empty()) return unresolved.empty();
  const auto resolves = [&](const Endpoint& master) { return !has(unresolved, master.host); };
  return !has(unresolved, cluster.leader) ||
         (cluster.rank != 0 && std::ranges::any_of(cluster.other_masters, resolves));
}

Location locate(const ClusterSpec& cluster, const NetworkView& network) {
  for (const Endpoint& master : cluster.other_masters) {
    if (network.resolved.contains(cluster.leader) || !network.resolved.contains(master.host))
      continue;
    // The first is gone or has yet to come. The route to another tells this node's address too.
    ClusterSpec stand_in = cluster;
    stand_in.leader = master.host;
    Location location = locate(stand_in, network);
    location.leads = Location::Leads::kNo;
    location.leader_address.clear();
    return location;
  }
  const Locator locator(cluster, network);
  return cluster.hosts.empty() ? locator.from_leader_address() : locator.from_host_list();
}

}  // namespace psrun

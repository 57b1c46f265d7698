#pragma once

#include <functional>
#include <map>

#include "planner/job_spec.hpp"

namespace psrun {

/// This machine's view of the network. All addresses are numeric IPv4.
struct NetworkView {
  struct Interface {
    std::string name;
    std::string address;
  };

  std::vector<Interface> interfaces;
  std::map<std::string, std::string> resolved;  ///< Of hosts_to_resolve(), enough for can_locate().

  /// The address that packets to a peer would come from, or "" if there is no route.
  std::function<std::string(const std::string& peer)> source_towards;
};

/// Which of the job's nodes this machine is, and how the others reach it.
struct Location {
  enum class Leads : std::uint8_t { kNo, kYes, kIfPortIsFree };

  std::optional<int> rank;
  Leads leads = Leads::kNo;
  std::string address;
  std::string name;
  std::string interface;
  std::string leader_address;  ///< To bind or to connect to. Empty if it does not resolve.

  /// It leads, and cannot tell at which of its addresses the others will come. So it listens on
  /// all, and `address` holds only until one of them has come.
  bool address_is_guess = false;

  // Only with a list of hosts.
  Strings listed_addresses;  ///< By rank.
  std::string own_listed;    ///< Empty if it is not on this machine, as behind NAT.
};

/// Two jobs on the same hosts may differ only in their meeting port. Each then has this control
/// port as well, in case the other holds the usual one.
std::optional<int> second_control_port(const JobSpec& spec);

Strings hosts_to_resolve(const ClusterSpec& cluster);

/// Of a list in --master, one is enough.
bool can_locate(const ClusterSpec& cluster, const Strings& unresolved);

/// Throws a usage error if this machine is none of the job's nodes, or could be several.
Location locate(const ClusterSpec& cluster, const NetworkView& network);

}  // namespace psrun

#pragma once

// Names and IPv4 addresses of hosts and of this machine's interfaces.

#include <string>
#include <utility>
#include <vector>

namespace psrun {

bool is_loopback(const std::string& host);

/// The kernel's name for this machine.
std::string own_host_name();

/// One attempt, which may block. Prefers an address that other machines could use. Empty if the
/// name does not resolve.
std::string look_up(const std::string& name);

bool has_ipv6_address(const std::string& name);

/// Pairs of a name and an address, for the interfaces that are up.
std::vector<std::pair<std::string, std::string>> list_interfaces();

/// Asks the routing table, and sends nothing. Empty if there is no route.
std::string source_address_towards(const std::string& peer);

}  // namespace psrun

#include "platforms/local_nodes.hpp"

#include "base/files.hpp"
#include "platforms/query.hpp"

namespace psrun {

constexpr int kMaxLocalNodes = 250;

Strings local_addresses(const PlatformQuery& query) {
  refuse_host_flags(query, "--local_nodes");
  const std::string& text = query.flags.at("local_nodes");
  const std::int64_t count = parse_integer(text).value_or(0);
  if (count < 1 || count > kMaxLocalNodes) {
    throw usage_error(cat("--local_nodes takes a number from 1 to ", kMaxLocalNodes, ", not '",
                          printable(text, 80), "'"));
  }
  Strings addresses;
  for (int i = 1; i <= count; ++i) addresses.push_back(cat("127.0.0.", i));
  return addresses;
}

FlagValues local_node_flags(const Strings& addresses, std::size_t rank, const std::string& port) {
  return {{"cluster_node_ips", join(addresses, ",")},
          {"node_ip", addresses[rank]},
          {"control_port", port}};
}

std::string local_control_port(const PlatformQuery& query, const std::function<int()>& free_port) {
  const auto given = query.flags.find("control_port");
  return given != query.flags.end() ? given->second : cat(free_port());
}

Fleet local_fleet(const PlatformQuery& query, const std::function<int()>& free_port) {
  const Strings addresses = local_addresses(query);
  const std::string port = local_control_port(query, free_port);
  Fleet fleet;
  for (std::size_t rank = 0; rank < addresses.size(); ++rank) {
    FlagValues flags = local_node_flags(addresses, rank, port);
    flags["platform"] = "none";
    Strings command = node_arguments(query, flags);
    command.insert(command.begin(), own_executable());
    fleet.nodes.push_back({.name = addresses[rank],
                           .command = command,
                           .explain = [](const ExitStatus& status, const std::string& errors) {
                             return cat("its psrun ", status.describe(), " ", printable(errors));
                           }});
  }
  return fleet;
}

}  // namespace psrun

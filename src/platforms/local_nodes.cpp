#include "platforms/local_nodes.hpp"

#include "base/files.hpp"
#include "platforms/fanout_layout.hpp"
#include "platforms/query.hpp"

namespace psrun {

constexpr int kMaxLocalNodes = 250;

Strings local_addresses(const PlatformQuery& query) {
  refuse_host_flags(query, "--local_nodes");
  const std::string text = query.flags.text("local_nodes");
  const std::int64_t count = parse_integer(text).value_or(0);
  if (count < 1 || count > kMaxLocalNodes) {
    throw usage_error(cat("--local_nodes takes a number from 1 to ", kMaxLocalNodes, ", not '",
                          printable(text, 80), "'"));
  }
  Strings addresses;
  for (int i = 1; i <= count; ++i) addresses.push_back(cat("127.0.0.", i));
  return addresses;
}

std::string local_control_port(const PlatformQuery& query, const std::function<int()>& free_port) {
  return query.flags.has("control_port") ? query.flags.text("control_port") : cat(free_port());
}

FanoutNode local_node(const std::string& name, const Strings& arguments) {
  FanoutNode node{.name = name, .command = {own_executable()}};
  node.command.insert(node.command.end(), arguments.begin(), arguments.end());
  node.explain = [name](const ExitStatus& status, const std::string& errors) {
    return with_last_line(cat("psrun on ", name, " ", status.describe()), errors);
  };
  return node;
}

Fanout local_fanout(const PlatformQuery& query, const Strings& addresses,
                    const std::function<int()>& free_port) {
  const FanoutLayout layout(query, addresses);
  const FlagValues common = {{"control_port", local_control_port(query, free_port)},
                             {"platform", "none"}};
  Fanout fanout{.range = layout.range(), .without_first = [=] {
                  return local_fanout(query, {addresses.begin() + 1, addresses.end()}, free_port);
                }};
  for (int node = 0; const std::string& address : addresses) {
    FlagValues flags = layout.flags_of(node++);
    flags.insert(common.begin(), common.end());
    fanout.nodes.push_back(local_node(address, node_arguments(query, flags)));
  }
  return fanout;
}

}  // namespace psrun

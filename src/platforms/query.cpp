#include "platforms/query.hpp"

namespace psrun {

bool is_on(const PlatformQuery& query, const std::string& switch_name) {
  return parse_bool(value_or(query.flags, switch_name)).value_or(false);
}

std::string flag_naming_hosts(const PlatformQuery& query) {
  for (const char* name :
       {"cluster_node_ips", "master", "nnodes", "node_ip", "rank", "servers", "workers"}) {
    if (query.flags.contains(name)) return name;
  }
  return "";
}

void refuse_host_flags(const PlatformQuery& query, std::string_view owner) {
  const std::string flag = flag_naming_hosts(query);
  if (flag.empty()) return;
  throw usage_error(
      cat(owner, " and --", flag, " both say where the job's nodes are; drop one of them"));
}

Strings node_arguments(const PlatformQuery& query, const FlagValues& added) {
  Strings words = query.flag_words;
  words.emplace_back("--fleet_node");
  for (const auto& [name, value] : added) words.insert(words.end(), {"--" + name, value});
  if (!query.program.empty() && query.program.front() != "-m") words.emplace_back("--");
  words.insert(words.end(), query.program.begin(), query.program.end());
  return words;
}

}  // namespace psrun

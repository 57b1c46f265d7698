#include "platforms/query.hpp"

#include <algorithm>

#include "base/files.hpp"

namespace psrun {

bool is_on(const PlatformQuery& query, const std::string& switch_name) {
  return parse_bool(value_or(query.flags, switch_name)).value_or(false);
}

std::string program_on_path(const Environment& environment, const std::string& program) {
  return find_on_path(program, value_or(environment, "PATH", "/usr/bin:/bin"));
}

Strings values_of(const PlatformQuery& query, const std::string& flag) {
  const auto found = query.repeated.find(flag);
  return found == query.repeated.end() ? Strings() : found->second;
}

std::string flag_naming_hosts(const PlatformQuery& query) {
  for (const char* name :
       {"cluster_node_ips", "master", "master_addr", "node_ip", "rank", "servers", "workers"}) {
    if (query.flags.contains(name)) return name;
  }
  for (const auto& [name, value] : query.flags) {
    if (name.ends_with(".endpoints") || name == "heter_workers" || name == "coordinators")
      return name;
  }
  return is_on(query, "standalone") ? "standalone" : "";
}

bool names_leader(const PlatformQuery& query) {
  return query.flags.contains("master") || query.flags.contains("master_addr");
}

void refuse_host_flags(const PlatformQuery& query, std::string_view owner) {
  const std::string flag = flag_naming_hosts(query);
  if (flag.empty()) return;
  throw usage_error(
      cat(owner, " and --", flag, " both say where the job's nodes are; drop one of them"));
}

Strings arguments_with(const PlatformQuery& query, const Strings& words) {
  Strings all = query.flag_words;
  all.insert(all.end(), words.begin(), words.end());
  if (!query.program.empty() && query.program.front() != "-m") all.emplace_back("--");
  all.insert(all.end(), query.program.begin(), query.program.end());
  return all;
}

Strings node_arguments(const PlatformQuery& query, const FlagValues& added) {
  Strings words = {"--fleet_node"};
  for (const auto& [name, value] : added) words.insert(words.end(), {"--" + name, value});
  return arguments_with(query, words);
}

}  // namespace psrun

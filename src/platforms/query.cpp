#include "platforms/query.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

/// Empty if the user gave none.
std::string framework_flag_that(Flag::Trait trait, const Settings& given) {
  for (const Framework& framework : frameworks()) {
    for (const Flag& flag : framework.flags) {
      if (flag.trait != trait || !given.has(flag.name)) continue;
      if (!flag.type.is_boolean() || given.boolean(flag.name)) return flag.name;
    }
  }
  return "";
}

}  // namespace

std::string program_on_path(const Environment& environment, const std::string& program) {
  return find_on_path(program, value_or(environment, "PATH", "/usr/bin:/bin"));
}

std::string flag_naming_hosts(const PlatformQuery& query) {
  const Strings own = {"cluster_node_ips", "master", "node_ip", "rank", "servers", "workers"};
  for (const auto& [name, value] : query.flags.values()) {
    if (has(own, name) || name.ends_with(".endpoints")) return name;
  }
  const std::string leader = framework_flag_that(Flag::kNamesLeader, query.flags);
  return leader.empty() ? framework_flag_that(Flag::kNamesHosts, query.flags) : leader;
}

bool names_leader(const PlatformQuery& query) {
  return query.flags.has("master") || !framework_flag_that(Flag::kNamesLeader, query.flags).empty();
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
  Strings words = {cat("--", kFanoutNodeFlag)};
  for (const auto& [name, value] : added) words.insert(words.end(), {"--" + name, value});
  return arguments_with(query, words);
}

}  // namespace psrun

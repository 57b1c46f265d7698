#include "platforms/query.hpp"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>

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

bool first_process_catches(int signal) {
  for (const std::string& line : split(read_file("/proc/1/status").value_or(""), '\n')) {
    if (line.starts_with("SigCgt:"))
      return (std::stoull(line.substr(7), nullptr, 16) >> (signal - 1) & 1) != 0;
  }
  return false;
}

}  // namespace

std::string program_on_path(const Environment& environment, const std::string& program) {
  return find_on_path(program, value_or(environment, "PATH", "/usr/bin:/bin"));
}

std::string output_of(const Strings& command) {
  std::string line = "exec </dev/null 2>/dev/null";
  for (const std::string& word : command) line += " " + shell_quote(word);
  std::string output;
  if (FILE* pipe = ::popen(line.c_str(), "re")) {
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
    ::pclose(pipe);
  }
  return output;
}

std::optional<std::int64_t> nodes_asked_for(const PlatformQuery& query) {
  return parse_integer(split(query.flags.text("nnodes"), ':').back());
}

std::optional<NodeRange> range_asked_for(const Settings& settings) {
  const Strings ends = split(settings.text("nnodes"), ':');
  const std::int64_t least = parse_integer(ends.front()).value_or(0);
  const std::int64_t most = parse_integer(ends.back()).value_or(0);
  if (ends.size() != 2 || least < 1 || least > most || most > kMaxNodes) return std::nullopt;
  return NodeRange{static_cast<int>(least), static_cast<int>(most)};
}

bool counts_trainers(const Settings& settings) {
  return settings.has_any({"worker_num", "trainer_num", "workers_per_node"});
}

void warn_of_deaf_first_process(const PlatformQuery& query, std::string_view remedy) {
  std::error_code unreadable;
  const std::string first = std::filesystem::read_symlink("/proc/1/exe", unreadable).filename();
  const bool shell = has({"sh", "bash", "dash", "ash", "zsh", "ksh", "busybox"}, first);
  if (!shell || first_process_catches(SIGTERM) || query.flags.boolean("dry_run")) return;
  query.warn(cat("the container's first process is ", first, ", which will swallow the stop ",
                 "signal, so a stopped job is killed without time to save; ", remedy));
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

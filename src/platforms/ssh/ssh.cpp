#include "platforms/ssh/ssh.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/names.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/ssh/remote_shell.hpp"

namespace psrun::ssh {
namespace {

bool is_own_address(const std::string& text) {
  // Other loopback addresses stand for other machines, behind a tunnel or in a trial.
  if (text.starts_with("127.")) return text == "127.0.0.1";
  sockaddr_in address{.sin_family = AF_INET};
  const Fd probe(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::inet_pton(AF_INET, text.c_str(), &address.sin_addr) == 1 &&
         ::bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// Only the first host's name is looked up, since a thousand look-ups in turn would take long.
bool needs_no_ssh(const Host& host, bool first) {
  if (!host.user.empty()) return false;
  return host.name == own_host_name() || host.name == "localhost" ||
         is_own_address(first ? look_up(host.name) : host.name);
}

HostFile listed_hosts(const PlatformQuery& query) {
  refuse_host_flags(query, "--hostfile");
  return read_host_file(query.flags.text("hostfile"));
}

bool user_places_trainers(const PlatformQuery& query) {
  const Strings flags = {"worker_num", "trainer_num", "workers_per_node", "worker_nodes", "config"};
  return std::ranges::any_of(flags, [&](const auto& flag) { return query.flags.has(flag); });
}

Strings find_client(const PlatformQuery& query) {
  Strings words = client_command(query.flags.text("ssh", "ssh"));
  const std::string name = words[0];
  if (!contains(name, "/")) words[0] = program_on_path(query.environment, name);
  if (exists(words[0])) return words;
  throw Error(kExitNotFound, cat(shell_quote(name), " was not found; install OpenSSH's client, ",
                                 "or name another command with --ssh"));
}

/// A slot is a trainer.
FlagValues flags_for(const HostFile& file, const PlatformQuery& query) {
  FlagValues flags = {{"cluster_node_ips", join(file.names(), ",")}};
  if (!file.gives_slots || user_places_trainers(query)) return flags;
  const int slots = file.hosts.front().slots;
  if (std::ranges::count(file.hosts, slots, &Host::slots) == std::ssize(file.hosts)) {
    flags["workers_per_node"] = cat(slots);
    return flags;
  }
  Strings trainers;
  for (const Host& host : file.hosts) {
    trainers.insert(trainers.end(), host.slots, host.name);
    if (trainers.size() <= kMaxProcesses) continue;
    throw usage_error(cat("the host file's slots are over the limit of ", kMaxProcesses, " a job"));
  }
  flags["workers"] = join(trainers, ",");
  return flags;
}

}  // namespace

FlagValues cluster_flags(const PlatformQuery& query) {
  return flags_for(listed_hosts(query), query);
}

Fanout fanout(const PlatformQuery& query, const std::function<int()>& free_port) {
  const HostFile file = listed_hosts(query);
  Strings client;
  FlagValues flags = flags_for(file, query);
  flags["platform"] = "none";
  Fanout result;
  for (const Host& host : file.hosts) {
    const bool leads = result.nodes.empty();
    const bool here = needs_no_ssh(host, leads);
    if (leads && here) flags["control_port"] = local_control_port(query, free_port);
    if (!here && client.empty()) client = find_client(query);
    flags["node_ip"] = host.name;
    const Strings arguments = node_arguments(query, flags);
    result.nodes.push_back(here ? local_node(host.name, arguments)
                                : remote_node(client, host, arguments));
  }
  return result;
}

}  // namespace psrun::ssh

#include "platforms/ssh/ssh.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/names.hpp"
#include "planner/placement.hpp"
#include "planner/slots.hpp"
#include "platforms/fanout_layout.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/ssh/remote_shell.hpp"

namespace psrun::ssh {
namespace {

// Nodes do not read the host file. They get these variables, and not flags, which a node of another
// version would refuse before it could say that it is one.
constexpr const char* kSlots = "PSRUN_HOST_SLOTS";
constexpr const char* kAliases = "PSRUN_HOST_ALIASES";

bool is_own_address(const std::string& text) {
  // Other loopback addresses stand for other machines, behind a tunnel or in a trial.
  if (is_loopback(text)) return text == "127.0.0.1";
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
  HostFile file = read_host_file(query.flags.text("hostfile"));
  // To the other hosts, `localhost` would mean themselves.
  const auto here = std::ranges::find(file.hosts, "localhost", &Host::name);
  const auto other = std::ranges::find_if_not(file.hosts, is_loopback, &Host::name);
  if (here == file.hosts.end() || other == file.hosts.end()) return file;
  const std::string peer = look_up(other->name);
  const std::string own = peer.empty() || is_loopback(peer) ? "" : source_address_towards(peer);
  if (!own.empty() && own != peer) here->name = own;
  return file;
}

Strings find_client(const PlatformQuery& query) {
  Strings words = client_command(query.flags.text("ssh", "ssh"));
  const std::string name = words[0];
  if (!contains(name, "/")) words[0] = program_on_path(query.environment, name);
  if (exists(words[0])) return words;
  throw Error(kExitNotFound, cat(shell_quote(name), " was not found; install OpenSSH's client, ",
                                 "or name another command with --ssh"));
}

/// `4/8,2/8192`: each host's slots and their limit. Empty if the file gives none.
std::string write_slots(const HostFile& file) {
  Strings entries;
  for (const Host& host : file.hosts) entries.push_back(cat(host.slots, "/", host.max_slots));
  return file.gives_slots ? join(entries, ",") : "";
}

std::vector<Slots> read_slots(const std::string& text) {
  const auto number = [](const std::string& digits) {
    return static_cast<int>(parse_integer(digits).value_or(1));
  };
  std::vector<Slots> slots;
  for (const std::string& entry : split_list(text)) {
    const Strings numbers = split(entry, '/');
    slots.push_back({number(numbers.front()), number(numbers.back())});
  }
  return slots;
}

/// A job file's `gpus` stands for a count. The flag only deals the devices to the slots.
bool count_is_given(const Settings& settings) {
  return counts_trainers(settings) || (settings.has("gpus") && settings.has("config"));
}

/// In an elastic job a node's rank changes, so it is told only its own slots.
/// Returns the host if it is overfilled.
Strings take_own_slots(int slots, const Settings& settings, const Machine& machine, JobSpec& spec) {
  RoleSpec& trainers = *spec.find_role(kTrainerRole);
  if (!count_is_given(settings)) trainers.count = {slots, Count::Per::kNode, true};
  if (trainers.count.per == Count::Per::kJob) return {};
  const int count = count_on_node(spec, trainers, {}, machine);
  if (count <= slots) return {};
  return {cat(spec.cluster.own_host, " (", count, " in ", counted(slots, "slot"), ")")};
}

void place_trainers(const std::vector<Slots>& slots, const Settings& settings, JobSpec& spec) {
  if (count_is_given(settings)) return fill_slots(slots, spec);
  take_all_slots(slots, spec);
  // Slots count for each node, so a single host gets one server too.
  Count& servers = spec.find_role(kServerRole)->count;
  if (servers.number > 0 && !settings.has("server_num") && !settings.has("servers_per_node"))
    servers = {1, Count::Per::kNode};
}

void add_slots(const std::vector<Slots>& slots, const PlatformQuery& query, Platform& platform) {
  platform.adjust = [slots, warn = query.warn](const Settings& settings, const Machine& machine,
                                               JobSpec& spec) {
    Strings hosts;
    if (spec.cluster.hosts.empty() && !slots.empty()) {
      hosts = take_own_slots(slots.front().count, settings, machine, spec);
    } else if (std::ssize(slots) == spec.cluster.node_count) {
      place_trainers(slots, settings, spec);
      if (spec.cluster.own_host == spec.cluster.leader)
        hosts = overfilled_hosts(slots, spec, machine);
    }
    if (hosts.empty()) return;
    warn(cat("there are more trainers than slots on ", abridged(hosts),
             "; lower the count, drop it to run one in each slot, or raise the slots"));
  };
}

/// A listed name that resolves here stands: its HostName may be a tunnel or a public address.
std::map<std::string, std::string> addresses_of_aliases(const std::string& text) {
  std::map<std::string, std::string> addresses;
  for (const std::string& entry : split_list(text)) {
    const Strings names = split(entry, '=');
    const std::string address = look_up(names.front()).empty() ? look_up(names.back()) : "";
    if (!address.empty()) addresses[names.front()] = address;
  }
  return addresses;
}

Fanout fanout_to(const HostFile& file, const PlatformQuery& query,
                 const std::function<int()>& free_port) {
  const FanoutLayout layout(query, file.names());
  Strings client, aliases;
  std::vector<bool> here;
  for (const Host& host : file.hosts) {
    here.push_back(needs_no_ssh(host, here.empty()));
    if (here.back()) continue;
    if (client.empty()) client = find_client(query);
    const std::string real = real_name(client, host);
    if (real != host.name) aliases.push_back(cat(host.name, "=", real));
  }
  Environment variables = {
      {kSlots, write_slots(file)}, {kAliases, join(aliases, ",")}, {kAbsentEnvironment, ""}};
  FlagValues common = {{"platform", "none"}};
  if (here.front()) common["control_port"] = local_control_port(query, free_port);
  Fanout result{.range = layout.range(), .without_first = [=] {
                  const HostFile rest{{file.hosts.begin() + 1, file.hosts.end()}, file.gives_slots};
                  return fanout_to(rest, query, free_port);
                }};
  for (int node = 0; node < std::ssize(file.hosts); ++node) {
    const Host& host = file.hosts[node];
    FlagValues flags = layout.flags_of(node);
    flags.insert(common.begin(), common.end());
    if (layout.range()) variables[kSlots] = write_slots({{host}, file.gives_slots});
    const Strings arguments = node_arguments(query, flags);
    if (here[node]) {
      result.nodes.emplace_back(local_node(host.name, arguments)).variables = variables;
    } else {
      const std::string setup = remote_setup(variables, query.environment);
      result.nodes.push_back(remote_node(client, host, arguments, setup));
    }
  }
  return result;
}

}  // namespace

Platform describe(const PlatformQuery& query) {
  Platform platform{.programs_must_match = !query.flags.boolean("allow_different_programs"),
                    .compared_files = query.flags.all("config"),
                    .on_taken_port = "another job may lead from this host; give --control_port"};
  if (!query.flags.boolean(kFanoutNodeFlag)) {
    const HostFile file = listed_hosts(query);
    FanoutLayout(query, file.names()).imagine_first_node(platform);
    add_slots(read_slots(write_slots(file)), query, platform);
    return platform;
  }
  add_slots(read_slots(value_or(query.environment, kSlots)), query, platform);
  platform.addresses = addresses_of_aliases(value_or(query.environment, kAliases));
  if (const std::string absent = value_or(query.environment, kAbsentEnvironment); !absent.empty()) {
    query.warn(cat("the active environment ", shell_quote(absent), " is not on this host, which ",
                   "uses its own PATH; create it at the same path, or deactivate it"));
  }
  return platform;
}

Fanout fanout(const PlatformQuery& query, const std::function<int()>& free_port) {
  return fanout_to(listed_hosts(query), query, free_port);
}

}  // namespace psrun::ssh

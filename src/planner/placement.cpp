#include "planner/placement.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

/// Linux hands out ports from here on to outgoing connections, which could take a planned one.
constexpr int kFirstEphemeralPort = 32768;
constexpr int kLastPort = 65535;

/// By any framework, since another job may share the machine.
bool is_reserved(int port) {
  return std::ranges::any_of(frameworks(), [port](const Framework& framework) {
    return port >= framework.reserved_ports.first && port <= framework.reserved_ports.second;
  });
}

/// The ports that the user asked for, and 0 for each that psrun picks.
std::vector<int> wanted_ports(const JobSpec& spec, const RoleSpec& role, NodePosition node,
                              const Machine& machine) {
  std::vector<int> ports;
  for (const Endpoint& endpoint : role.endpoints) {
    if (rank_of(spec, endpoint) == node.rank) ports.push_back(endpoint.port);
  }
  ports.resize(count_on_node(spec, role, node, machine));
  if (role.name == kServerRole && spec.start_port) {
    for (int next = *spec.start_port; int& port : ports) {
      if (port == 0) port = next++;
    }
  }
  return ports;
}

/// The node of the first process, which is where frameworks hold their meeting.
bool hosts_meeting(const JobSpec& spec, NodePosition node, const Machine& machine) {
  if (!spec.framework->needs_meeting_port) return false;
  for (const RoleSpec& role : spec.roles) {
    if (role.builtin) continue;
    if (!role.endpoints.empty()) return rank_of(spec, role.endpoints.front()) == node.rank;
    const int first = role.nodes.empty() ? 0 : role.nodes.front();
    const bool per_device = role.count.per == Count::Per::kGpu;
    if (per_device || count_on_node(spec, role, {first, node.of}, machine) > 0)
      return first == node.rank;
  }
  return false;
}

class PortPicker {
 public:
  PortPicker(const JobSpec& spec, const ClaimPort& claim) : claim_(claim) {
    if (!spec.cluster.alone()) taken_.insert(spec.cluster.control_port);
    if (spec.start_port && *spec.start_port < kFirstEphemeralPort / 2) next_ = *spec.start_port;
  }

  void require(int port) {
    claim_(port, true);
    taken_.insert(port);
  }

  int pick() {
    for (; next_ < kFirstEphemeralPort; ++next_) {
      if (is_reserved(next_) || taken_.contains(next_)) continue;
      if (claim_(next_, false)) return next_++;
    }
    throw Error(kExitCannotGoOn, "no free port is left below 32768; run fewer processes here");
  }

 private:
  const ClaimPort& claim_;
  std::set<int> taken_;
  int next_ = kFirstPort;
};

void check_endpoints(const JobSpec& spec) {
  std::set<std::string> seen;
  for (const RoleSpec& role : spec.roles) {
    for (const Endpoint& endpoint : role.endpoints) {
      if (!has(spec.cluster.hosts, endpoint.host)) {
        throw usage_error(cat("the ", role.name, " endpoint on ", endpoint.host,
                              " is on none of the job's hosts (", abridged(spec.cluster.hosts),
                              "); spell the host the same way in both lists"));
      }
      if (endpoint.port != 0 && !seen.insert(endpoint.text()).second) {
        throw usage_error(cat(endpoint.text(), " is listed twice; give each process its own port"));
      }
    }
  }
}

}  // namespace

void check_placement(const JobSpec& spec, const Machine& machine) {
  check_endpoints(spec);
  std::int64_t total = 0;
  std::int64_t awaited = 0;
  for (int rank = 0; rank < spec.cluster.node_count; ++rank) {
    std::int64_t here = 0;
    for (const RoleSpec& role : spec.roles) {
      const int count = count_on_node(spec, role, spec.cluster.position(rank), machine);
      here += count;
      if (role.name == kServerRole && spec.start_port.value_or(0) + count - 1 > kLastPort) {
        throw usage_error("--start_port leaves no room for the servers below 65536; lower it");
      }
      // Other nodes may have GPUs even if this one has none.
      if (role.awaited) awaited += role.count.per == Count::Per::kGpu ? 1 : count;
    }
    if (here > kMaxProcessesPerNode) {
      throw usage_error(cat(here, " processes on one node are over the limit of ",
                            kMaxProcessesPerNode, "; lower --server_num or --worker_num"));
    }
    total += here;
  }
  if (total > kMaxProcesses) {
    throw usage_error(cat(total, " processes are over the limit of ", kMaxProcesses, " a job"));
  }
  if (awaited == 0) {
    throw usage_error(
        "the job has no process to wait for; give it a trainer, or a role with "
        "`wait: true`");
  }
}

std::size_t descriptors_needed(const JobSpec& spec, NodePosition node, const Machine& machine) {
  // A pipe, a log, a port claim and a health connection; perhaps a bootstrap socket too.
  const int each = spec.framework->needs_bootstrap ? 5 : 4;
  int processes = 0;
  for (const RoleSpec& role : spec.roles) {
    if (node.rank >= 0) processes += count_on_node(spec, role, node, machine);
  }
  return 32 + (each + (spec.output.split_stderr ? 1 : 0)) * processes +
         (node.of == 1 ? 0 : 16 + (node.rank == 0 ? node.of : 0));
}

void check_descriptors(const JobSpec& spec, NodePosition node, const Machine& machine,
                       std::size_t limit) {
  if (const std::size_t needed = descriptors_needed(spec, node, machine); limit < needed) {
    throw Error(kExitCannotGoOn,
                cat("this job needs ", needed, " open files here, but the hard limit on ",
                    "descriptors is ", limit, "; raise it (`ulimit -Hn`), or run fewer processes"));
  }
}

int rank_of(const JobSpec& spec, const Endpoint& endpoint) {
  const Strings& hosts = spec.cluster.hosts;
  return static_cast<int>(std::ranges::find(hosts, endpoint.host) - hosts.begin());
}

int count_on_node(const JobSpec& spec, const RoleSpec& role, NodePosition node,
                  const Machine& machine) {
  if (!role.endpoints.empty()) {
    return static_cast<int>(
        std::ranges::count(role.endpoints, spec.cluster.hosts.at(node.rank), &Endpoint::host));
  }
  int position = node.rank;
  int carriers = node.of;
  if (!role.nodes.empty()) {
    const auto found = std::ranges::lower_bound(role.nodes, node.rank);
    if (found == role.nodes.end() || *found != node.rank) return 0;
    position = static_cast<int>(found - role.nodes.begin());
    carriers = static_cast<int>(role.nodes.size());
  }
  const int number = role.count.number;
  switch (role.count.per) {
    case Count::Per::kJob: return number / carriers + (position < number % carriers ? 1 : 0);
    case Count::Per::kNode: return number;
    case Count::Per::kGpu: return static_cast<int>(role.gpus.value_or(machine.gpus).size());
    case Count::Per::kCpu: return machine.usable_cores;
  }
  return 0;
}

Offer make_offer(const JobSpec& spec, NodePosition node, const Machine& machine,
                 const ClaimPort& claim) {
  Offer offer{.address = machine.address, .name = machine.label()};
  PortPicker picker(spec, claim);
  for (const RoleSpec& role : spec.roles) {
    offer.ports.push_back(wanted_ports(spec, role, node, machine));
    for (const int port : offer.ports.back()) {
      if (port != 0) picker.require(port);
    }
  }
  const bool meeting_here = hosts_meeting(spec, node, machine);
  if (meeting_here && spec.meeting_port) picker.require(*spec.meeting_port);
  for (std::vector<int>& ports : offer.ports) {
    for (int& port : ports) {
      if (port == 0) port = picker.pick();
    }
  }
  if (meeting_here) offer.meeting_port = spec.meeting_port ? *spec.meeting_port : picker.pick();
  return offer;
}

bool offer_fits(const JobSpec& spec, NodePosition node, const Offer& offer) {
  if (offer.ports.size() != spec.roles.size() || !is_numeric_address(offer.address)) return false;
  for (std::size_t i = 0; i < spec.roles.size(); ++i) {
    const RoleSpec& role = spec.roles[i];
    const std::vector<int>& ports = offer.ports[i];
    const bool right_count = role.count.varies() && role.endpoints.empty()
                                 ? ports.size() <= kMaxProcessesPerNode
                                 : std::ssize(ports) == count_on_node(spec, role, node, {});
    const auto valid = [](int port) { return port > 0 && port <= kLastPort; };
    if (!right_count || !std::ranges::all_of(ports, valid)) return false;
  }
  return true;
}

Roster imagine_roster(const JobSpec& spec, const Machine& machine) {
  const ClusterSpec& cluster = spec.cluster;
  Roster roster;
  Machine node = machine;
  for (int rank = 0; rank < cluster.node_count; ++rank) {
    const std::string unknown = rank == 0 ? cluster.leader : cat("node-", rank);
    node.name = node.address = cluster.hosts.empty() ? unknown : cluster.hosts[rank];
    roster.push_back(
        make_offer(spec, cluster.position(rank), node, [](int, bool) { return true; }));
  }
  return roster;
}

bool is_host_name(std::string_view text) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  };
  return !text.empty() && text.size() <= 253 && text[0] != '-' &&
         std::ranges::all_of(text, allowed);
}

bool is_numeric_address(std::string_view text) {
  const Strings parts = split(text, '.');
  return parts.size() == 4 && std::ranges::all_of(parts, [](const std::string& part) {
           const auto number = parse_integer(part);
           return number && *number >= 0 && *number <= 255 && part == cat(*number);
         });
}

}  // namespace psrun

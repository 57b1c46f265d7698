#include <algorithm>
#include <set>

#include "cli/launch_settings.hpp"
#include "platforms/query.hpp"

namespace psrun {
namespace {

std::string checked_host(const Settings& settings, const std::string& name, std::string_view host) {
  if (host == kAllAddresses && name == "master") return "127.0.0.1";
  const bool digits_only = host.find_first_not_of("0123456789.") == std::string_view::npos;
  if (!is_host_name(host) || (digits_only && !is_numeric_address(host)) || host == kAllAddresses) {
    throw settings.error(name,
                         cat("'", printable(host, 80), "' is not a host's name or IPv4 address"));
  }
  return host == "localhost" ? "127.0.0.1" : std::string(host);
}

Endpoint read_endpoint(const Settings& settings, const std::string& name, const std::string& text) {
  const std::size_t colon = text.rfind(':');
  Endpoint endpoint{checked_host(settings, name, text.substr(0, colon))};
  if (colon == std::string::npos) return endpoint;
  const std::int64_t port = parse_integer(text.substr(colon + 1)).value_or(0);
  if (port < 1 || port > 65535) {
    throw settings.error(name,
                         cat("the port in '", printable(text, 80), "' must be from 1 to 65535"));
  }
  endpoint.port = static_cast<int>(port);
  return endpoint;
}

Strings listed_hosts(const Settings& settings, const std::vector<RoleSpec>& roles) {
  Strings hosts;
  std::set<std::string> seen;
  for (const std::string& entry : settings.list("cluster_node_ips")) {
    hosts.push_back(checked_host(settings, "cluster_node_ips", entry));
    if (!seen.insert(hosts.back()).second) {
      throw settings.error("cluster_node_ips", entry + " is listed twice; list each host once");
    }
  }
  if (settings.has("cluster_node_ips")) {
    if (hosts.empty())
      throw settings.error("cluster_node_ips", "the list is empty; name the hosts");
    return hosts;
  }
  for (const RoleSpec& role : roles) {
    for (const Endpoint& endpoint : role.endpoints) {
      if (seen.insert(endpoint.host).second) hosts.push_back(endpoint.host);
    }
  }
  return hosts;
}

std::optional<NodeRange> range_of_nodes(const Settings& settings) {
  const auto range = range_asked_for(settings);
  if (!range && contains(settings.text("nnodes"), ":"))
    throw settings.expected("nnodes", cat("N or MIN:MAX, with 1 <= MIN <= MAX <= ", kMaxNodes));
  return range;
}

constexpr const char* kRangeNeedsMaster =
    "a range needs --master HOST:PORT and no host list; give that, or one number";

/// With the remedy. Empty if it can be resized.
std::string why_no_resize(const JobSpec& spec, int least) {
  if (!spec.cluster.hosts.empty()) return kRangeNeedsMaster;
  for (const RoleSpec& role : spec.roles) {
    const bool for_job = role.count.per == Count::Per::kJob && role.count.number > 0;
    if (for_job && role.nodes.empty() && (role.name == kServerRole || role.name == kTrainerRole)) {
      return cat("a range needs counts for each node; use ",
                 role.name == kServerRole ? "--servers_per_node in place of --server_num"
                                          : "--workers_per_node in place of --worker_num");
    }
    if (!role.nodes.empty() && role.nodes.back() >= least) {
      return cat("the role ", role.name, " is placed on node ", role.nodes.back(),
                 ", which the job may not have; name ranks below ", least);
    }
  }
  return "";
}

std::optional<int> read_node_count(const Settings& settings) {
  if (const auto range = range_of_nodes(settings)) return range->most;
  return settings.has("nnodes") ? std::optional(settings.integer("nnodes", 1, kMaxNodes))
                                : std::nullopt;
}

}  // namespace

std::vector<Endpoint> read_endpoints(const Settings& settings, const std::string& name) {
  std::vector<Endpoint> endpoints;
  for (const std::string& entry : split_list(replace_all(settings.text(name), ";", ","))) {
    endpoints.push_back(read_endpoint(settings, name, entry));
  }
  return endpoints;
}

void read_range(const Settings& settings, JobSpec& spec) {
  const auto range = range_of_nodes(settings);
  if (!range && settings.has("last_call"))
    throw settings.error("last_call", "also needs a range, as in --nnodes 2:4");
  const std::string why = range ? why_no_resize(spec, range->least) : "";
  if (!why.empty() && range->least < range->most) throw settings.error("nnodes", why);
  if (!range || range->most == 1 || !why.empty()) {
    const bool by_platform = has(settings.words_from(Settings::Source::kPlatformDefault),
                                 "--master=" + settings.text("master"));
    if (std::exchange(spec.cluster.other_masters, {}).empty() || by_platform) return;
    throw settings.error("master",
                         "only in a job that can be resized can another node come to lead; "
                         "give one address, or --nnodes MIN:MAX and counts for each node");
  }
  spec.cluster.min_nodes = range->least;
  // A lease spans four heartbeats beyond --node_timeout, and the next attempt waits for it.
  spec.timeouts.slowest_beat = 200ms;
}

void read_cluster(const Settings& settings, const std::vector<RoleSpec>& roles,
                  const Environment& environment, ClusterSpec& cluster) {
  const std::optional<int> node_count = read_node_count(settings);
  if (const std::string way = settings.strongest({"cluster_node_ips", "master"}); way == "master") {
    // To torch both mean this machine, on all of its addresses.
    const std::string first = split(trim(settings.text(way)), ':').front();
    cluster.leader_is_localhost = first == "localhost" || first == kAllAddresses;
    const std::vector<Endpoint> masters = read_endpoints(settings, way);
    if (masters.empty() || masters.size() > kMaxMasters)
      throw settings.expected(way, cat("HOST:PORT, or up to ", kMaxMasters, " of them"));
    const Endpoint& leader = masters.front();
    cluster.other_masters.assign(masters.begin() + 1, masters.end());
    cluster.leader = leader.host;
    cluster.control_port_given = leader.port != 0 || settings.has("control_port");
    if (leader.port != 0 && !settings.has("control_port")) cluster.control_port = leader.port;
    const auto has_endpoints = [](const RoleSpec& role) { return !role.endpoints.empty(); };
    if (std::ranges::any_of(roles, has_endpoints)) {
      throw settings.error(way, "explicit endpoints already name the hosts; drop this flag");
    }
    if (!node_count) throw settings.error(way, "also needs --nnodes N");
    cluster.node_count = *node_count;
  } else {
    cluster.control_port_given = settings.has("control_port");
    cluster.hosts = listed_hosts(settings, roles);
    if (cluster.hosts.size() > kMaxNodes)
      throw usage_error(cat("a job has at most ", kMaxNodes, " nodes"));
    if (cluster.hosts.empty()) {
      cluster.hosts = {
          checked_host(settings, "node_ip", trim(settings.text("node_ip", cluster.leader)))};
    }
    cluster.leader = cluster.hosts.front();
    cluster.node_count = static_cast<int>(cluster.hosts.size());
    if (const auto range = range_of_nodes(settings); range && range->least < range->most)
      throw settings.error("nnodes", kRangeNeedsMaster);
    if (node_count && node_count != cluster.node_count) {
      throw settings.error("nnodes", cat("the job has ", counted(cluster.node_count, "host"),
                                         "; name the leader with --master, or list all hosts"));
    }
    // Manifests often pass a pod its own address in this.
    if (const std::string pod = value_or(environment, "POD_IP");
        has(cluster.hosts, pod) && !settings.has("rank")) {
      cluster.own_host = pod;
    }
  }
  // Other launchers write -1 for "none".
  if (settings.text("rank", "-1") != "-1")
    cluster.rank = settings.integer("rank", 0, cluster.node_count - 1);
  if (settings.has("node_ip"))
    cluster.own_host = checked_host(settings, "node_ip", trim(settings.text("node_ip")));
  const bool listed = has(cluster.hosts, cluster.own_host);
  if (listed && cluster.rank && cluster.hosts[*cluster.rank] != cluster.own_host &&
      settings.strongest({"rank", "node_ip"}) == "rank") {
    cluster.own_host.clear();
  }
}

}  // namespace psrun

#include "orchestrator/addresses.hpp"

#include "planner/placement.hpp"

namespace psrun {
namespace {

constexpr Duration kLookInterval = 250ms;
constexpr Duration kTimeToLookAgain = 2500ms;
constexpr std::size_t kMaxUnlisted = 2 * kMaxNodes;

// A firewall may block the second port, so the first gets most of the time.
constexpr Duration kAtFirstPort = 2s;
constexpr Duration kAtSecondPort = 500ms;

}  // namespace

LeaderSearch::LeaderSearch(const JobSpec& spec, NameBook& names, const std::string& address,
                           Time now)
    : spec_(spec),
      names_(names),
      resolved_(names.address_of(spec.cluster.leader)),
      dialled_{address},
      look_at_(now + kLookInterval) {
  dial(now, spec.cluster.control_port);
}

void LeaderSearch::dial(Time now, int port) {
  dialled_.port = port;
  if (second_control_port(spec_))
    change_port_at_ = now + (port == spec_.cluster.control_port ? kAtFirstPort : kAtSecondPort);
}

bool LeaderSearch::advance(Time now, bool is_connected) {
  const ClusterSpec& cluster = spec_.cluster;
  look_at_ = now + kLookInterval;
  if (is_connected) return false;
  names_.look_again(cluster.leader);
  const std::string address = names_.address_of(cluster.leader);
  const bool moved = std::exchange(resolved_, address) != address;
  if (!moved && now < change_port_at_) return false;
  if (!moved && try_second_port(now)) return true;
  if (moved) dialled_.host = address;
  dial(now, cluster.control_port);
  return true;
}

bool LeaderSearch::try_second_port(Time now) {
  const auto second = second_control_port(spec_);
  if (!second || dialled_.port == second) return false;
  dial(now, *second);
  return true;
}

std::optional<std::string> ListedHosts::as_listed(Time now, const std::string& peer) {
  if (peer.empty() || has(listed_, peer)) return peer;
  Strings names;
  for (std::size_t rank = 0; rank < listed_.size(); ++rank) {
    const std::string& host = cluster_.hosts[rank];
    if (names_.address_of(host) == peer) return listed_[rank];
    if (!is_numeric_address(host)) names.push_back(host);
  }
  if (unlisted_since_.size() == kMaxUnlisted) unlisted_since_.clear();
  const Time since = unlisted_since_.emplace(peer, now).first->second;
  if (names.empty() || now >= since + kTimeToLookAgain) return peer;
  for (const std::string& name : names) names_.look_again(name);
  return std::nullopt;
}

}  // namespace psrun

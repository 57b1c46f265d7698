#include "runtime/cluster/switchboard.hpp"

namespace psrun {
namespace {

constexpr Duration kLookInterval = 250ms;
constexpr Duration kTimeToLookAgain = 2500ms;
constexpr std::size_t kMaxUnlisted = 2 * kMaxNodes;

// A firewall may block the second port, so the first gets most of the time.
constexpr Duration kAtFirstPort = 2s;
constexpr Duration kAtSecondPort = 500ms;

std::pair<std::string, std::string> host_and_rest(const std::string& endpoint) {
  const std::size_t colon = std::min(endpoint.rfind(':'), endpoint.size());
  return {endpoint.substr(0, colon), endpoint.substr(colon)};
}

}  // namespace

std::string Switchboard::address_of(const std::string& host) const {
  if (is_numeric_address(host)) return host;
  return value_or(launch_.platform.addresses, host, resolver_.address_of(host));
}

void Switchboard::look_again(const std::string& host) {
  if (is_host_name(host) && !launch_.platform.addresses.contains(host)) resolver_.look_again(host);
}

void Switchboard::seek_leader(const Location& location) {
  resolved_ = address_of(cluster_.leader);
  dialled_.host = location.leader_address;
  look_at_ = monotonic_now() + kLookInterval;
  dial(cluster_.control_port, kAtFirstPort);
}

void Switchboard::dial(int port, Duration patience) {
  dialled_.port = port;
  change_port_at_ = second_control_port(launch_.spec) ? monotonic_now() + patience : kNever;
  channel_.follow(dialled_.text());
}

Time Switchboard::attend() {
  const Time now = monotonic_now();
  if (now < look_at_) return look_at_;
  look_at_ = now + kLookInterval;
  if (channel_.reaches_leader()) return look_at_;
  look_again(cluster_.leader);
  const std::string address = address_of(cluster_.leader);
  const bool moved = std::exchange(resolved_, address) != address;
  if (moved) dialled_.host = address;
  if (moved || (now >= change_port_at_ && dialled_.port != cluster_.control_port)) {
    dial(cluster_.control_port, kAtFirstPort);
  } else if (now >= change_port_at_) {
    try_second_port();
  }
  return look_at_;
}

void Switchboard::try_second_port() {
  const auto second = second_control_port(launch_.spec);
  if (look_at_ != kNever && second && dialled_.port != second) dial(*second, kAtSecondPort);
}

void Switchboard::leader_found() {
  look_at_ = kNever;
  resolver_.stop_retrying();
}

/// A leader that goes by a name which is unknown here has been reached through --master.
void Switchboard::follow(const std::string& endpoint) {
  const auto [host, port] = host_and_rest(endpoint);
  if (const std::string address = address_of(host); !address.empty()) {
    look_at_ = kNever;
    channel_.follow(address + port);
  }
}

void Switchboard::call(const std::string& endpoint, std::string_view bytes) {
  const auto [host, port] = host_and_rest(endpoint);
  const std::string address = address_of(host);
  const bool answers = !address.empty() && !port.empty() && channel_.call(address + port, bytes);
  if (!answers) look_again(host);
}

void Switchboard::keep_to(const Location& location) { listed_ = location.listed_addresses; }

std::optional<std::string> Switchboard::as_listed(const std::string& peer) {
  if (peer.empty() || listed_.empty() || has(listed_, peer)) return peer;
  Strings names;
  for (std::size_t rank = 0; rank < listed_.size(); ++rank) {
    const std::string& host = cluster_.hosts[rank];
    if (address_of(host) == peer) return listed_[rank];
    if (!is_numeric_address(host)) names.push_back(host);
  }
  if (unlisted_since_.size() == kMaxUnlisted) unlisted_since_.clear();
  const Time since = unlisted_since_.emplace(peer, monotonic_now()).first->second;
  if (names.empty() || monotonic_now() >= since + kTimeToLookAgain) return peer;
  for (const std::string& name : names) look_again(name);
  return std::nullopt;
}

}  // namespace psrun

#include "runtime/cluster/switchboard.hpp"

namespace psrun {
namespace {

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
  search_.emplace(launch_.spec, *this, location.leader_address, monotonic_now());
  channel_.follow(search_->endpoint().text());
}

Time Switchboard::attend() {
  if (!search_) return kNever;
  const Time now = monotonic_now();
  if (now >= search_->next_deadline() && search_->advance(now, channel_.reaches_leader()))
    channel_.follow(search_->endpoint().text());
  return search_->next_deadline();
}

void Switchboard::try_second_port() {
  if (search_ && search_->try_second_port(monotonic_now()))
    channel_.follow(search_->endpoint().text());
}

void Switchboard::leader_found() {
  search_.reset();
  resolver_.stop_retrying();
}

/// A leader that goes by a name which is unknown here has been reached through --master.
void Switchboard::follow(const std::string& endpoint) {
  const auto [host, port] = host_and_rest(endpoint);
  if (const std::string address = address_of(host); !address.empty()) {
    search_.reset();
    channel_.follow(address + port);
  }
}

void Switchboard::call(const std::string& endpoint, std::string_view bytes) {
  const auto [host, port] = host_and_rest(endpoint);
  const std::string address = address_of(host);
  const bool answers = !address.empty() && !port.empty() && channel_.call(address + port, bytes);
  if (!answers) look_again(host);
}

void Switchboard::keep_to(const Location& location) {
  if (!location.listed_addresses.empty())
    listed_.emplace(launch_.spec.cluster, *this, location.listed_addresses);
}

}  // namespace psrun

#include "sim/names.hpp"

namespace psrun::sim {

std::string Names::address_of(const std::string& host) const {
  const auto asked = answered_at_.find(host);
  const bool is_fresh =
      !stage_.scenario.stale_names || (asked != answered_at_.end() && stage_.now >= asked->second);
  const std::string address = sim::address_of(std::stoi(host.substr(std::size("host") - 1)));
  return is_fresh ? address : replace_all(address, "10.0.", "10.99.");
}

}  // namespace psrun::sim

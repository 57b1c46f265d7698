#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace psrun {

/// Pairs of a name and an IPv4 address, for the interfaces that are up.
std::vector<std::pair<std::string, std::string>> list_interfaces();

/// Asks the routing table, and sends nothing. Empty if there is no route.
std::string source_address_towards(const std::string& peer);

/// Looks names up in the background, all at once, again and again until each resolves.
class Resolver {
 public:
  explicit Resolver(const Strings& hosts);
  ~Resolver();

  /// Readable once all have resolved.
  int fd() const;
  Strings unresolved() const;
  std::map<std::string, std::string> addresses() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace psrun

#pragma once

#include <map>
#include <memory>

#include "base/text.hpp"

namespace psrun {

/// Looks names up in the background, all at once, again and again until each resolves.
class Resolver {
 public:
  explicit Resolver(const Strings& hosts);
  ~Resolver();

  /// Readable once all have resolved.
  int fd() const;
  Strings unresolved() const;
  /// Those of the unresolved that have an IPv6 address.
  Strings only_ipv6() const;
  std::map<std::string, std::string> addresses() const;
  /// The latest that the name has had, or "".
  std::string address_of(const std::string& host) const;

  /// From now on, a name is looked up only when look_again() asks for it.
  void stop_retrying();
  /// The name may have moved. It is looked up once a second at most.
  void look_again(const std::string& host);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace psrun

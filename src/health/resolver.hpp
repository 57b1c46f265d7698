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
  std::map<std::string, std::string> addresses() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace psrun

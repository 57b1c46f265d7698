#pragma once

#include "orchestrator/blame/signs.hpp"

namespace psrun {

struct Suspect {
  const Cause* failure;
  Sign sign;
  std::string error;    ///< Its error line, without the numbers that differ from rank to rank.
  bool shared = false;  ///< Another process has that error too.
};

/// The failures of one attempt, compared with each other.
class Suspects {
 public:
  /// There must be one at least, and all must outlive it. Of equal ones, the earlier comes first.
  explicit Suspects(const std::vector<const Cause*>& failures);

  const Suspect& likeliest() const { return all_.front(); }
  const std::vector<Suspect>& all() const { return all_; }

  /// Whether `other` may as well have been the first to fail. Only a sign of being a victim clears
  /// it.
  bool is_rival(const Suspect& other) const;
  bool is_alike(const Suspect& other) const;
  bool is_victim(const Suspect& other) const {
    return points_elsewhere(other.sign) && !is_rival(other) && !is_alike(other);
  }

 private:
  void discount(const std::vector<Suspect*>& sharers, const std::vector<const Suspect*>& loners);

  std::vector<Suspect> all_;
};

inline std::string_view role_of(const Cause& failure) {
  return std::string_view(failure.name).substr(0, failure.name.rfind('.'));
}

}  // namespace psrun

#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/time.hpp"

namespace psrun {

/// When each of a fan-out's logins may begin. By default sshd drops connections at random once ten
/// have yet to log in, and a jump host sees those of all hosts.
class LoginQueue {
 public:
  static constexpr std::size_t kAtOnce = 8;
  static constexpr int kTries = 10;

  /// A slower login makes room, so that a thousand hosts still start within --join_timeout.
  static constexpr Duration kSlowLogin = 2s;

  void add(std::size_t node) { waiting_.emplace(Time(), node); }

  /// The node that should log in now, if any.
  std::optional<std::size_t> take(Time now);
  void logged_in(std::size_t node) { pending_.erase(node); }

  /// Queues it again, after a pause. False once it has had all of its tries.
  bool retry(Time now, std::size_t node);

  /// No further login begins.
  void close() { waiting_.clear(); }

  bool empty() const { return waiting_.empty(); }
  Time next_deadline() const;

 private:
  std::set<std::pair<Time, std::size_t>> waiting_;  ///< Each with its earliest start.
  std::map<std::size_t, Time> pending_;             ///< Each with the time until which it counts.
  std::map<std::size_t, int> tries_;
};

}  // namespace psrun

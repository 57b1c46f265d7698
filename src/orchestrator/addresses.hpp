#pragma once

// Which address a name stands for. A cluster's name server may still give that of an earlier pod.

#include <map>

#include "planner/location.hpp"

namespace psrun {

/// What is known of host names. The runtime asks a name server, in the background.
class NameBook {
 public:
  virtual ~NameBook() = default;

  /// The latest address that the name has had, or "".
  virtual std::string address_of(const std::string& host) const = 0;
  virtual void look_again(const std::string& host) = 0;
};

/// Chooses where to dial until the leader that the command names has been found. A name that leads
/// to no answer is looked up again, and the job's second port gets its turn too.
class LeaderSearch {
 public:
  /// Dial `endpoint()` first.
  LeaderSearch(const JobSpec& spec, NameBook& names, const std::string& address, Time now);

  const Endpoint& endpoint() const { return dialled_; }
  Time next_deadline() const { return look_at_; }

  // These say whether to dial again.

  /// For when the deadline has come.
  bool advance(Time now, bool is_connected);
  /// Whoever holds the first port has other keys.
  bool try_second_port(Time now);

 private:
  void dial(Time now, int port);

  const JobSpec& spec_;
  NameBook& names_;
  std::string resolved_;  ///< What the leader's name gave when it was dialled.
  Endpoint dialled_;
  Time look_at_;
  Time change_port_at_ = kNever;
};

/// Knows the listed hosts by the addresses that they had at the start, also once they have moved.
class ListedHosts {
 public:
  ListedHosts(const ClusterSpec& cluster, NameBook& names, Strings addresses)
      : cluster_(cluster), names_(names), listed_(std::move(addresses)) {}

  /// The address that `peer` was listed under, or else its own. Nothing, if its message should be
  /// dropped until the names have been looked up again.
  std::optional<std::string> as_listed(Time now, const std::string& peer);

 private:
  const ClusterSpec& cluster_;
  NameBook& names_;
  const Strings listed_;  ///< By rank.
  std::map<std::string, Time> unlisted_since_;
};

}  // namespace psrun

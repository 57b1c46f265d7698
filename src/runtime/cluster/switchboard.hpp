#pragma once

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "planner/location.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Connects the channel to hosts by their names. A name that does not lead to an answer is looked
/// up again, since a cluster's name server may still give the address of an earlier pod.
class Switchboard {
 public:
  Switchboard(const LaunchConfig& launch, Channel& channel, Resolver& resolver)
      : launch_(launch), channel_(channel), resolver_(resolver) {}

  /// Dials the leader that the command names, until it is found.
  void seek_leader(const Location& location);
  /// Says when to call again.
  Time attend();
  /// Whoever holds the first port has other keys.
  void try_second_port();
  void leader_found();

  void follow(const std::string& endpoint);
  /// A name that has yet to resolve is a node that does not answer.
  void call(const std::string& endpoint, std::string_view bytes);

  /// Only nodes from the listed hosts may join.
  void keep_to(const Location& location);
  /// A listed host that has moved is given the address that it had at the start. Nothing, if its
  /// message should be dropped until the names have been looked up again.
  std::optional<std::string> as_listed(const std::string& peer);

 private:
  std::string address_of(const std::string& host) const;
  void look_again(const std::string& host);
  void dial(int port, Duration patience);

  const LaunchConfig& launch_;
  const ClusterSpec& cluster_ = launch_.spec.cluster;
  Channel& channel_;
  Resolver& resolver_;

  std::string resolved_;  ///< What the leader's name gave when it was dialled.
  Endpoint dialled_;
  Time look_at_ = kNever;
  Time change_port_at_ = kNever;
  Strings listed_;  ///< By rank.
  std::map<std::string, Time> unlisted_since_;
};

}  // namespace psrun

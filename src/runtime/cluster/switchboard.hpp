#pragma once

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "orchestrator/addresses.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// Connects the channel to hosts by their names.
class Switchboard final : public NameBook {
 public:
  Switchboard(const LaunchConfig& launch, Channel& channel, Resolver& resolver)
      : launch_(launch), channel_(channel), resolver_(resolver) {}

  // See LeaderSearch.
  void seek_leader(const Location& location);
  /// Says when to call again.
  Time attend();
  void try_second_port();
  void leader_found();

  void follow(const std::string& endpoint);

  /// A name that has yet to resolve is a node that does not answer.
  void call(const std::string& endpoint, std::string_view bytes);

  // See ListedHosts.
  void keep_to(const Location& location);
  std::optional<std::string> as_listed(const std::string& peer) {
    return listed_ ? listed_->as_listed(monotonic_now(), peer) : peer;
  }

 private:
  std::string address_of(const std::string& host) const override;
  void look_again(const std::string& host) override;

  const LaunchConfig& launch_;
  Channel& channel_;
  Resolver& resolver_;
  std::optional<LeaderSearch> search_;
  std::optional<ListedHosts> listed_;
};

}  // namespace psrun

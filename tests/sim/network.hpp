#pragma once

#include "orchestrator/protocol/wire.hpp"
#include "sim/names.hpp"

namespace psrun::sim {

/// The simulated network: it delays, loses and repeats messages, and can be cut.
class Network {
 public:
  explicit Network(Stage& stage) : stage_(stage) {}

  Answer act(int host, const action::SendToLeader& send);
  Answer act(int host, const action::SendToNode& send);
  Answer act(int host, const action::Call& call);
  Answer act(int host, const action::Follow& follow);
  Answer act(int host, const action::Lead& lead);
  static Answer act(int /*host*/, const action::Redial& /*redial*/) { return {}; }

  /// For a new psrun there. Gives the addresses of the listed hosts, as it sees them.
  Strings connect(int host);
  void hang_up(int host);
  /// Takes a fault of the network's own.
  void strike(Fault fault);
  void intrude();

  /// When the host's own link last had a fault.
  Time sound_since(int host) const {
    const Link& link = links_[host];
    return std::max({link.cut_until, link.deaf_until, link.mute_until});
  }
  bool was_split() const { return !splits_.empty(); }

 private:
  struct Link {
    int follows = 0;  ///< Where its line to the leader goes.
    int connection = 0;
    bool was_dialled = false;
    Time cut_until{};
    Time deaf_until{};
    Time mute_until{};
    std::optional<Names> names;
    std::optional<ListedHosts> listed;
  };

  Route route_of(int host) const;
  bool reaches(int from, int to) const;
  void transmit(int from, int to, const std::function<void()>& arrive, int owner);
  void send_election_message(int from, int to, const Route& route, const ElectionMessage& message);
  void seek_leader(int host, const std::shared_ptr<LeaderSearch>& search);
  void receive(int leader, Event event);
  void close_line(int follower);

  Stage& stage_;
  const Scenario& scenario_ = stage_.scenario;
  const Time& now_ = stage_.now;
  Random& random_ = stage_.random;
  Referee& referee_ = stage_.referee;
  std::vector<Host>& hosts_ = stage_.hosts;
  std::vector<Link> links_{hosts_.size()};
  std::vector<Fault> splits_;
  DirectiveEncoder encoder_;
};

}  // namespace psrun::sim

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/time.hpp"
#include "health/keys.hpp"

namespace psrun {

struct Arrival {
  enum class Kind : std::uint8_t {
    kFromNode,
    kFromLeader,
    kFromRole,       ///< Or from psctl.
    kNodeDropped,    ///< Only a hint: the node may connect again.
    kLeaderDropped,  ///< Likewise.
    kKeysRefused,    ///< Something answers on the leader's port, but not to this job's keys.
  };
  Kind kind;
  std::string route;
  std::string bytes;
  std::string peer;  ///< The address that a node's message came from.
};

/// The health channel: moves bytes between roles, nodes and the leader. Sending never blocks; what
/// cannot be queued is lost.
class Channel {
 public:
  /// Roles and psctl reach this node at `role_address`. Messages over the limits are dropped.
  Channel(const std::string& role_address, std::size_t max_from_node, std::size_t max_from_leader);
  ~Channel();

  /// The last call, in a process that is about to exit. An orderly close takes ZeroMQ's threads a
  /// millisecond or two, so it is skipped unless a message may still be on its way out.
  void close_for_exit();

  /// For all connections to other nodes.
  void use_keys(const ChannelKeys& keys);

  /// Lines to the leader then come from this address, whichever the kernel would choose.
  void dial_from(const std::string& address);

  /// Lets in those who have the keys. Gives the port, any free one for 0, or 0 if it is in use.
  /// It may listen on several.
  int listen(const std::string& address, int port);

  /// Replaces the line to the last leader.
  void follow(const std::string& endpoint);
  void drop_leader();

  /// Whether the line is up, and the other end has the keys.
  bool reaches_leader() const;

  /// Opens a spare connection to the leader. It replaces the old one once it brings an answer.
  void redial();

  void send_to_leader(std::string_view bytes);
  void send_to_node(const std::string& route, std::string_view bytes);
  /// To any node's port. An answer arrives as if from the leader.
  /// Says whether the last calls there were answered.
  bool call(const std::string& endpoint, std::string_view bytes);
  void send_to_role(const std::string& route, std::string_view bytes);

  /// Sleeps until something arrives, `other_fd` is readable, or the deadline.
  std::vector<Arrival> wait(int other_fd, Time deadline);

 private:
  struct Sockets;
  std::unique_ptr<Sockets> sockets_;
};

/// For a process that has no channel. Waits a second at most.
void send_and_hang_up(const Strings& endpoints, const ChannelKeys& keys, std::string_view bytes);

/// psctl's end of the channel.
class ChannelClient {
 public:
  explicit ChannelClient(const std::string& role_address);
  ~ChannelClient();

  void send(std::string_view bytes);
  std::optional<std::string> receive(Time deadline);

 private:
  struct Socket;
  std::unique_ptr<Socket> socket_;
};

}  // namespace psrun

#pragma once

#include <functional>
#include <map>

#include "orchestrator/events.hpp"

namespace psrun {

/// Works out which end of each of the job's connections closed first, from what the kernel shows
/// of a node's sockets. The runtime does the looking, and so does the simulator.
class ConnectionLedger {
 public:
  using SocketId = std::uint64_t;
  /// "10.0.0.1:6170", this end first.
  using Ends = std::pair<std::string, std::string>;

  /// The socket was still open when its connection ended.
  struct Hangup {
    SocketId socket;
    Time at;
    bool both_ways = false;  ///< After a reset, or after the process's own shutdown().
  };
  /// Its process no longer has it.
  struct Closed {
    SocketId socket;
    bool by_exit = false;
  };

  /// The end that closes first stays in FIN_WAIT and TIME_WAIT. A reset leaves no such trace.
  enum class TcpState : std::uint8_t { kOther, kEstablished, kClosedFirst };
  using StateOf = std::function<TcpState(const Ends&)>;

  /// Says whether it is new.
  bool add(SocketId id, ProcessId process, Ends ends, bool listens, Time known_since);
  void forget(ProcessId process);

  /// Takes what was seen at one moment.
  void note(Time now, const std::vector<Hangup>& hangups, const std::vector<Closed>& closed);

  /// These were closed after all that it was told of before, and in this order.
  void note_order(const std::vector<SocketId>& closed);

  /// Unless `hangups_are_seen`, it asks for the state of the open connections too.
  std::map<ProcessId, event::Sighting> examine(Time now, const StateOf& state_of,
                                               bool hangups_are_seen);

 private:
  struct Socket {
    ProcessId process;
    Ends ends;
    bool listens;
    Time known_since;
    Time ended_at = kNever;
    CloseOrder how = CloseOrder::kNoSign;
    bool seen_at_once = false;
    bool shut_both_ways = false;
    bool by_exit = false;
    std::int64_t place = 0;  ///< In the order of closing on this node. 0: not known.
  };

  Socket* find(SocketId id);
  Socket* peer_of(const Socket& socket);  ///< Null unless it is on this node.
  CloseOrder order_after_closing(const Socket& socket, const StateOf& state_of);

  std::map<SocketId, Socket> sockets_;
  std::map<Ends, SocketId> by_ends_;
  std::int64_t places_given_ = 0;
};

/// A connection that is gone within this time served one request, and its end means nothing.
constexpr Duration kLastingConnection = 15ms;

}  // namespace psrun

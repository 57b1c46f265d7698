#pragma once

// ZeroMQ's sockets as the channel uses them. Nothing here blocks.

#include <optional>
#include <string>
#include <zmq.hpp>

#include "health/keys.hpp"

namespace psrun {

/// ZeroMQ buffers a whole frame before it checks any key, so frames are kept small and a long
/// message is sent as several.
constexpr std::size_t kFrameBytes = 64 << 10;

constexpr int kLingerMilliseconds = 200;

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type, int linger = 0);
void limit_queues(zmq::socket_t& socket);
void set_key(zmq::socket_t& socket, int option, const ChannelKeys::Key& key);
void connect(zmq::socket_t& socket, const std::string& endpoint, const ChannelKeys& keys,
             int timeout_milliseconds = 250);

void send_frames(zmq::socket_t& socket, std::string_view bytes);
void send_routed(zmq::socket_t& socket, const std::string& route, std::string_view bytes);

struct Received {
  std::string route;
  std::string bytes;  ///< Empty if it was over the limit.
  int fd = -1;
  std::string peer;  ///< The address that a TCP connection comes from.
};

std::optional<Received> receive_frames(zmq::socket_t& socket, bool routed, std::size_t limit);

/// A socket whose connections are watched for `events`.
class Watched {
 public:
  struct Event {
    int type;
    int fd;
  };

  Watched(zmq::context_t& context, zmq::socket_type type, int events);

  // ZeroMQ's thread would block for ever on an event that nobody is left to read.
  ~Watched() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

  std::optional<Event> next_event();

  zmq::socket_t socket;
  zmq::socket_t monitor;
  bool connected = false;  ///< The last event that was read is a successful handshake.
};

}  // namespace psrun

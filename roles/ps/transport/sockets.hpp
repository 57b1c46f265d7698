// ZeroMQ's sockets as servers and clients use them.
#pragma once

#include <chrono>
#include <zmq.hpp>

#include "ps/transport/shared_memory.hpp"

namespace psrun::ps {

// Receiving from one socket is cheaper than polling, so a wait starts as a plain receive.
constexpr std::chrono::milliseconds kPlainReceive{10};

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type);

// What is bound or connected from now on talks only to those who have the key, and encrypts.
void require_key(zmq::socket_t& socket, const std::string& key);

// Never blocks. What cannot be sent is dropped, and the client finds its connection closed.
void send_message(zmq::socket_t& socket, std::span<const Frame> frames);

struct Part {
  Frame frame;
  bool more;
};

// Waits for up to kPlainReceive if `patient`.
std::optional<Part> receive_frame(zmq::socket_t& socket, bool patient);

// A negative timeout is none. A signal cuts it short.
void poll_sockets(std::vector<zmq_pollitem_t>& items, std::chrono::milliseconds timeout);

// A socket to a server, with word of its connections, which a bare socket hides.
class Line {
 public:
  Line(zmq::context_t& context, const std::string& address, const std::string& key);
  ~Line();

  // Whether the next event is that it has connected, and not that it was disconnected.
  std::optional<bool> next_event();

  // What is added goes as one message.
  void add(const Request& request);
  void flush();

  zmq::socket_t socket;
  zmq::socket_t monitor;
  std::unique_ptr<SharedMemory> shared;  // May be null.

 private:
  std::vector<Frame> unsent_;
};

// Through the private folder and shared memory, if the server is on this node.
std::unique_ptr<Line> line_to(zmq::context_t& context, const Site& site, uint32_t server,
                              const ServerAddress& address, const std::string& key);

}  // namespace psrun::ps

#pragma once

#include <chrono>
#include <optional>
#include <zmq.hpp>

namespace psrun::ps {

// A ZeroMQ socket that notices when a peer goes away, which a bare socket hides.
class Channel {
 public:
  static constexpr std::chrono::milliseconds kForever{-1};

  // With a `key`, it talks only to those who have the same, and encrypts. A ROUTER is the server.
  Channel(zmq::context_t& context, zmq::socket_type type, const std::string& key);
  ~Channel();

  zmq::socket_t& socket() { return socket_; }

  // Never blocks. What cannot be sent is dropped, and an event tells of the closed connection.
  void send(zmq::message_t frame, bool more = false);

  // Waits for the next frame. False if an event comes first, or the time is up.
  bool receive(zmq::message_t& frame, std::chrono::milliseconds timeout = kForever);

  struct Event {
    bool closed;  // Otherwise accepted.
    int descriptor;
  };
  std::optional<Event> next_event();

 private:
  zmq::socket_t socket_;
  zmq::socket_t monitor_;
};

}  // namespace psrun::ps

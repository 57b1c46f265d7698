#include "health/sockets.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"

namespace psrun {
namespace {

constexpr std::int64_t kMaxFrameBytes = kFrameBytes + 1024;
constexpr int kQueuedMessages = 64;
constexpr int kHandshakeMilliseconds = 5000;

}  // namespace

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type, int linger) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, linger);
  socket.set(zmq::sockopt::maxmsgsize, kMaxFrameBytes);
  socket.set(zmq::sockopt::handshake_ivl, kHandshakeMilliseconds);
  return socket;
}

void limit_queues(zmq::socket_t& socket) {
  socket.set(zmq::sockopt::sndhwm, kQueuedMessages);
  socket.set(zmq::sockopt::rcvhwm, kQueuedMessages);
}

void set_key(zmq::socket_t& socket, int option, const ChannelKeys::Key& key) {
  if (zmq_setsockopt(socket.handle(), option, key.data(), key.size()) != 0) {
    throw Error(kExitCannotGoOn, "this ZeroMQ was built without CURVE; install one that has it");
  }
}

/// The kernel's own attempts to connect back off, and would miss the end of an outage by seconds.
void connect(zmq::socket_t& socket, const std::string& endpoint, const ChannelKeys& keys,
             int timeout_milliseconds) {
  set_key(socket, ZMQ_CURVE_SERVERKEY, keys.leader_public);
  set_key(socket, ZMQ_CURVE_PUBLICKEY, keys.follower_public);
  set_key(socket, ZMQ_CURVE_SECRETKEY, keys.follower_secret);
  socket.set(zmq::sockopt::reconnect_ivl, 10);
  socket.set(zmq::sockopt::reconnect_ivl_max, 100);
  socket.set(zmq::sockopt::connect_timeout, timeout_milliseconds);
  // An endpoint may come from another node. One that is malformed is one that never answers.
  zmq_connect(socket.handle(), cat("tcp://", endpoint).c_str());
}

void send_frames(zmq::socket_t& socket, std::string_view bytes) {
  do {
    const std::string_view frame = bytes.substr(0, kFrameBytes);
    bytes.remove_prefix(frame.size());
    const auto more = bytes.empty() ? zmq::send_flags::none : zmq::send_flags::sndmore;
    if (!socket.send(zmq::buffer(frame), more | zmq::send_flags::dontwait)) return;
  } while (!bytes.empty());
}

void send_routed(zmq::socket_t& socket, const std::string& route, std::string_view bytes) {
  if (socket.send(zmq::buffer(route), zmq::send_flags::sndmore | zmq::send_flags::dontwait)) {
    send_frames(socket, bytes);
  }
}

std::optional<Received> receive_frames(zmq::socket_t& socket, bool routed, std::size_t limit) {
  Received received;
  zmq::message_t frame;
  if (routed) {
    if (!socket.recv(frame, zmq::recv_flags::dontwait)) return std::nullopt;
    received.route = frame.to_string();
  }
  std::size_t size = 0;
  do {
    if (!socket.recv(frame, zmq::recv_flags::dontwait)) return std::nullopt;
    size += frame.size();
    if (size <= limit) received.bytes += frame.to_string_view();
  } while (frame.more());
  if (size > limit) received.bytes.clear();
  received.fd = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
  if (const char* peer = zmq_msg_gets(frame.handle(), "Peer-Address")) received.peer = peer;
  return received;
}

Watched::Watched(zmq::context_t& context, zmq::socket_type type, int events)
    : socket(open_socket(context, type, kLingerMilliseconds)) {
  limit_queues(socket);
  monitor = open_socket(context, zmq::socket_type::pair);
  static int count = 0;
  const std::string address = cat("inproc://monitor-", ++count);
  if (zmq_socket_monitor(socket.handle(), address.c_str(), events) != 0) throw zmq::error_t();
  monitor.connect(address);
}

std::optional<Watched::Event> Watched::next_event() {
  const auto received = receive_frames(monitor, false, 1024);
  if (!received || received->bytes.size() < 6) return std::nullopt;
  std::uint16_t type = 0;
  std::int32_t value = 0;
  std::memcpy(&type, received->bytes.data(), sizeof type);
  std::memcpy(&value, received->bytes.data() + sizeof type, sizeof value);
  connected = type == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
  return Event{type, value};
}

}  // namespace psrun

#include "ps/channel.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "ps/wire.hpp"

namespace psrun::ps {
namespace {

// Receiving from one socket is cheaper than polling two, so a wait starts as a plain receive.
constexpr int kPlainReceiveMs = 10;

// A host that vanishes closes nothing. The kernel's probes find that out within a minute and,
// unlike ZeroMQ's heartbeats, spare a peer that is only suspended.
void detect_dead_hosts(zmq::socket_t& socket) {
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 20);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, 10);
  socket.set(zmq::sockopt::tcp_maxrt, 60'000);
}

// glibc gives a freed burst of frames back to the kernel, and faulting it in again costs a third of
// the throughput. It keeps twice the largest block that it has ever seen freed, so show it one.
void keep_freed_frames() {
  void* volatile block = std::malloc(kMaxFrameBytes);
  std::free(block);
}

// CURVE admits whoever knows the server's public key, and never sends it. So that is the secret.
void require_key(zmq::socket_t& socket, bool serves, const std::string& secret) {
  std::array<char, 41> shared{};
  if (secret.size() + 1 != shared.size() || zmq_curve_public(shared.data(), secret.c_str()) != 0) {
    throw Error("PSRUN_SERVER_KEY must be 40 characters of Z85, or empty");
  }
  socket.set(zmq::sockopt::curve_secretkey, secret);
  if (serves) return socket.set(zmq::sockopt::curve_server, true);
  socket.set(zmq::sockopt::curve_publickey, shared.data());
  socket.set(zmq::sockopt::curve_serverkey, shared.data());
}

bool try_receive(zmq::socket_t& socket, zmq::message_t& frame, int flags = ZMQ_DONTWAIT) {
  while (zmq_msg_recv(frame.handle(), socket.handle(), flags) < 0) {
    if (errno == EAGAIN) return false;
    if (errno != EINTR) throw zmq::error_t();
  }
  return true;
}

}  // namespace

Channel::Channel(zmq::context_t& context, zmq::socket_type type, const std::string& key)
    : socket_(context, type), monitor_(context, zmq::socket_type::pair) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, 0);
  socket_.set(zmq::sockopt::rcvtimeo, kPlainReceiveMs);
  socket_.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMaxFrameBytes));
  detect_dead_hosts(socket_);
  keep_freed_frames();
  if (!key.empty()) require_key(socket_, type == zmq::socket_type::router, key);

  static std::atomic<int> count;
  const std::string address = "inproc://psrun-ps-monitor-" + std::to_string(count++);
  constexpr int kEvents = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED;
  if (zmq_socket_monitor(socket_.handle(), address.c_str(), kEvents) != 0) throw zmq::error_t();
  monitor_.set(zmq::sockopt::rcvhwm, 0);  // A full monitor would block ZeroMQ's thread.
  monitor_.connect(address);
}

// Once monitor_ is closed, an event would block ZeroMQ's thread for ever.
Channel::~Channel() { zmq_socket_monitor(socket_.handle(), nullptr, 0); }

void Channel::send(zmq::message_t frame, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  while (zmq_msg_send(frame.handle(), socket_.handle(), flags) < 0 && errno != EAGAIN) {
    if (errno != EINTR) throw zmq::error_t();
  }
}

bool Channel::receive(zmq::message_t& frame, std::chrono::milliseconds timeout) {
  if (try_receive(socket_, frame, 0)) return true;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::array<zmq_pollitem_t, 2> items{{{socket_.handle(), 0, ZMQ_POLLIN, 0},  //
                                       {monitor_.handle(), 0, ZMQ_POLLIN, 0}}};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(  //
        deadline - std::chrono::steady_clock::now());
    const long wait = timeout == kForever ? -1 : std::max<long>(left.count(), 0);
    if (zmq_poll(items.data(), items.size(), wait) >= 0) return try_receive(socket_, frame);
    if (errno != EINTR) throw zmq::error_t();
  }
}

std::optional<Channel::Event> Channel::next_event() {
  zmq::message_t event;
  zmq::message_t address;
  if (!try_receive(monitor_, event) || !try_receive(monitor_, address)) return std::nullopt;
  Bytes bytes = contents(event);
  const bool closed = take<uint16_t>(bytes) == ZMQ_EVENT_DISCONNECTED;
  return Event{closed, take<int32_t>(bytes)};
}

}  // namespace psrun::ps

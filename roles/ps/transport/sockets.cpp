#include "ps/transport/sockets.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <random>
#include <utility>

namespace psrun::ps {
namespace {

// Copying so few bytes costs less than sharing them.
constexpr size_t kWorthSharing = 1024;

// A host that vanishes closes nothing. With these the kernel gives up on such a connection within
// a minute, and the client makes another. That alone declares nobody dead.
void drop_dead_connections(zmq::socket_t& socket) {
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

// ZeroMQ's thread calls it once the frame is sent.
void let_go_of_frame(void* /*bytes*/, void* copy) { delete static_cast<Frame*>(copy); }

zmq::message_t message_of(const Frame& frame) {
  if (frame.size() < kWorthSharing) return {frame.bytes().data(), frame.size()};
  return {frame.at<std::byte>(0), frame.size(), let_go_of_frame, new Frame(frame)};
}

// ZeroMQ leaves a small frame where it arrived in its buffer, at any address.
Frame frame_of(zmq::message_t message) {
  const Bytes bytes(message.data<std::byte>(), message.size());
  if (bytes.size() < kWorthSharing || reinterpret_cast<uintptr_t>(bytes.data()) % 8 != 0) {
    return Frame(bytes);
  }
  return {std::make_shared<zmq::message_t>(std::move(message)), bytes};
}

}  // namespace

zmq::socket_t open_socket(zmq::context_t& context, zmq::socket_type type) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::sndhwm, 0);
  socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(kPlainReceive.count()));
  socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMaxFrameBytes));
  drop_dead_connections(socket);
  keep_freed_frames();
  return socket;
}

// CURVE admits whoever knows the server's public key, and never sends it. So that is the secret.
void require_key(zmq::socket_t& socket, const std::string& key) {
  if (key.empty()) return;
  std::array<char, 41> shared{};
  if (key.size() + 1 != shared.size() || zmq_curve_public(shared.data(), key.c_str()) != 0) {
    throw Error("PSRUN_SERVER_KEY must be 40 characters of Z85, or empty");
  }
  socket.set(zmq::sockopt::curve_secretkey, key);
  if (socket.get(zmq::sockopt::type) == ZMQ_ROUTER) {
    return socket.set(zmq::sockopt::curve_server, true);
  }
  socket.set(zmq::sockopt::curve_publickey, shared.data());
  socket.set(zmq::sockopt::curve_serverkey, shared.data());
}

void send_message(zmq::socket_t& socket, std::span<const Frame> frames) {
  for (const Frame& frame : frames) {
    zmq::message_t part = message_of(frame);
    const int flags = ZMQ_DONTWAIT | (&frame != &frames.back() ? ZMQ_SNDMORE : 0);
    while (zmq_msg_send(part.handle(), socket.handle(), flags) < 0 && errno != EAGAIN) {
      if (errno != EINTR) throw zmq::error_t();
    }
  }
}

std::optional<Part> receive_frame(zmq::socket_t& socket, bool patient) {
  zmq::message_t message;
  while (zmq_msg_recv(message.handle(), socket.handle(), patient ? 0 : ZMQ_DONTWAIT) < 0) {
    if (errno == EAGAIN) return std::nullopt;
    if (errno != EINTR) throw zmq::error_t();
    patient = false;
  }
  const bool more = message.more();
  return Part{frame_of(std::move(message)), more};
}

void poll_sockets(std::vector<zmq_pollitem_t>& items, std::chrono::milliseconds timeout) {
  if (zmq_poll(items.data(), items.size(), timeout.count()) < 0 && errno != EINTR) {
    throw zmq::error_t();
  }
}

Line::Line(zmq::context_t& context, const std::string& address, const std::string& key)
    : socket(open_socket(context, zmq::socket_type::dealer)),
      monitor(context, zmq::socket_type::pair) {
  require_key(socket, key);
  socket.set(zmq::sockopt::reconnect_ivl, 5);  // Servers start at the same time as trainers.
  socket.set(zmq::sockopt::reconnect_ivl_max, 500);
  socket.set(zmq::sockopt::handshake_ivl, 0);  // The server may be suspended.

  static std::atomic<int> count;
  const std::string name = "inproc://psrun-ps-monitor-" + std::to_string(count++);
  constexpr int kEvents = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED;
  if (zmq_socket_monitor(socket.handle(), name.c_str(), kEvents) != 0) throw zmq::error_t();
  monitor.set(zmq::sockopt::rcvhwm, 0);  // A full monitor would block ZeroMQ's thread.
  monitor.connect(name);
  socket.connect(address);
}

// Once the monitor is closed, an event would block ZeroMQ's thread for ever.
Line::~Line() { zmq_socket_monitor(socket.handle(), nullptr, 0); }

std::unique_ptr<Line> line_to(zmq::context_t& context, const Site& site, uint32_t server,
                              const ServerAddress& address, const std::string& key) try {
  if (!address.is_local) return std::make_unique<Line>(context, "tcp://" + address.endpoint, key);
  auto line = std::make_unique<Line>(context, site.local_address(server), "");
  std::random_device device;
  line->shared = SharedMemory::create(std::uniform_int_distribution<uint64_t>()(device));
  if (line->shared) send_message(line->socket, std::array{line->shared->offer()});
  return line;
} catch (const zmq::error_t& error) {
  throw Error("cannot open a socket to server " + std::to_string(server) + " at " +
              address.endpoint + ": " + error.what());
}

void Line::add(const Request& request) {
  const auto ticket = shared ? shared->put(request.head, request.body) : std::nullopt;
  unsent_.insert(unsent_.end(), {ticket.value_or(request.head), ticket ? Frame() : request.body});
}

void Line::flush() {
  if (!unsent_.empty() && unsent_.back().size() == 0) unsent_.pop_back();
  send_message(socket, std::exchange(unsent_, {}));
}

std::optional<bool> Line::next_event() {
  const auto event = receive_frame(monitor, false);
  if (!event) return std::nullopt;
  receive_frame(monitor, false);  // The address.
  return unpacked<uint16_t>(event->frame.bytes()) == ZMQ_EVENT_CONNECTED;
}

}  // namespace psrun::ps

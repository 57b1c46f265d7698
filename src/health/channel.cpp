#include "health/channel.hpp"

#include <sodium.h>

#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "health/sockets.hpp"

namespace psrun {
namespace {

using Kind = Arrival::Kind;

constexpr int kMessagesPerTurn = 256;

/// A call that goes unanswered is made afresh, since the kernel's retransmissions back off.
constexpr Duration kCallPatience = 2s;

}  // namespace

struct Channel::Sockets {
  struct Call {
    zmq::socket_t socket;
    Time hang_up_at;
    bool answered = false;
  };

  std::unique_ptr<Watched> dial(bool spare_line);
  void check_clients();
  void read_roles(std::vector<Arrival>& arrivals);
  void read_nodes(std::vector<Arrival>& arrivals);
  void read_connections(std::vector<Arrival>& arrivals);
  void read_leader(std::vector<Arrival>& arrivals);
  void read_calls(std::vector<Arrival>& arrivals);

  std::size_t max_from_node = 0;
  std::size_t max_from_leader = 0;
  ChannelKeys keys{};
  std::string leader_address;
  std::string source;  ///< What ZeroMQ wants before an endpoint, to bind this side.
  /// Has every open connection. Its route is empty until its first message has been read.
  std::unordered_map<int, std::string> route_by_fd;
  bool answered_role = false;
  bool heard_leader = false;

  zmq::context_t context{1, 512};
  zmq::socket_t roles;
  zmq::socket_t zap_handler;
  std::unique_ptr<Watched> nodes;
  std::unique_ptr<Watched> leader;
  std::unique_ptr<Watched> spare;
  std::map<std::string, Call> calls;
};

Channel::Channel(const std::string& role_address, std::size_t max_from_node,
                 std::size_t max_from_leader)
    : sockets_(std::make_unique<Sockets>()) {
  sockets_->max_from_node = max_from_node;
  sockets_->max_from_leader = max_from_leader;
  sockets_->roles = open_socket(sockets_->context, zmq::socket_type::router, kLingerMilliseconds);
  sockets_->roles.set(zmq::sockopt::backlog, 4096);
  // The SDKs speak ZMTP 2.0, which has no handshake to end this timer.
  sockets_->roles.set(zmq::sockopt::handshake_ivl, 0);
  sockets_->roles.bind(role_address);
}

Channel::~Channel() = default;

void Channel::close_for_exit() {
  const Sockets& s = *sockets_;
  const bool may_be_sending = s.answered_role || s.zap_handler || !s.leader_address.empty();
  if (may_be_sending) sockets_.reset();
  [[maybe_unused]] const Sockets* left_to_the_kernel = sockets_.release();
}

void Channel::drop_leader() {
  Sockets& s = *sockets_;
  s.leader_address.clear();
  s.spare.reset();
  s.leader.reset();
}

void Channel::use_keys(const ChannelKeys& keys) { sockets_->keys = keys; }

void Channel::dial_from(const std::string& address) { sockets_->source = address + ":0;"; }

int Channel::listen(const std::string& address, int port) {
  Sockets& s = *sockets_;
  if (!s.zap_handler) {
    // CURVE alone admits any client that knows the leader's public key.
    s.zap_handler = open_socket(s.context, zmq::socket_type::rep);
    s.zap_handler.bind("inproc://zeromq.zap.01");
  }
  const bool is_first = !s.nodes;
  if (is_first) {
    s.nodes = std::make_unique<Watched>(s.context, zmq::socket_type::router,
                                        ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED);
  }
  zmq::socket_t& socket = s.nodes->socket;
  set_key(socket, ZMQ_CURVE_SECRETKEY, s.keys.leader_secret);
  socket.set(zmq::sockopt::curve_server, true);
  socket.set(zmq::sockopt::zap_domain, "psrun");
  socket.set(zmq::sockopt::backlog, 4096);
  if (zmq_bind(socket.handle(), cat("tcp://", address, ":", port).c_str()) != 0) {
    if (errno != EADDRINUSE) throw system_error(cat("listen on ", address, ":", port));
    if (is_first) s.nodes.reset();
    return 0;
  }
  return std::stoi(split(socket.get(zmq::sockopt::last_endpoint), ':').back());
}

std::unique_ptr<Watched> Channel::Sockets::dial(bool spare_line) {
  auto line = std::make_unique<Watched>(
      context, zmq::socket_type::dealer,
      ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
          ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL);
  connect(line->socket, source + leader_address, keys, spare_line ? 250 : 1000);
  return line;
}

void Channel::follow(const std::string& endpoint) {
  sockets_->leader_address = endpoint;
  sockets_->heard_leader = false;
  sockets_->spare.reset();
  sockets_->leader = sockets_->dial(false);
}

bool Channel::reaches_leader() const { return sockets_->leader && sockets_->leader->connected; }

void Channel::redial() {
  if (!sockets_->leader_address.empty()) sockets_->spare = sockets_->dial(true);
}

void Channel::send_to_leader(std::string_view bytes) {
  const Sockets& s = *sockets_;
  if (s.spare) send_frames(s.spare->socket, bytes);
  // The leader answers on the line that brings a report first, and the old one may work one way.
  if (s.leader && !(s.spare && s.spare->connected)) send_frames(s.leader->socket, bytes);
}

bool Channel::call(const std::string& endpoint, std::string_view bytes) {
  Sockets::Call& call = sockets_->calls[endpoint];
  if (!call.socket) {
    call = {open_socket(sockets_->context, zmq::socket_type::dealer, kLingerMilliseconds),
            monotonic_now() + kCallPatience};
    limit_queues(call.socket);
    connect(call.socket, endpoint, sockets_->keys);
  }
  send_frames(call.socket, bytes);
  return call.answered;
}

void Channel::send_to_node(const std::string& route, std::string_view bytes) {
  if (sockets_->nodes) send_routed(sockets_->nodes->socket, route, bytes);
}

void Channel::send_to_role(const std::string& route, std::string_view bytes) {
  sockets_->answered_role = true;
  send_routed(sockets_->roles, route, bytes);
}

std::vector<Arrival> Channel::wait(int other_fd, Time deadline) {
  Sockets& s = *sockets_;
  std::vector<zmq_pollitem_t> items = {{nullptr, other_fd, ZMQ_POLLIN, 0}};
  const auto add = [&](zmq::socket_t& socket) {
    if (socket) items.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
  };
  add(s.roles);
  add(s.zap_handler);
  std::erase_if(s.calls,
                [](const auto& call) { return monotonic_now() >= call.second.hang_up_at; });
  for (auto& [endpoint, call] : s.calls) add(call.socket);
  for (Watched* watched : {s.nodes.get(), s.leader.get(), s.spare.get()}) {
    if (watched == nullptr) continue;
    add(watched->socket);
    add(watched->monitor);
  }
  const int ready = zmq_poll(items.data(), static_cast<int>(items.size()), poll_timeout(deadline));
  std::vector<Arrival> arrivals;
  // After being stopped and continued, the poll fails while messages are waiting.
  if (ready >= 0 && ready == (items[0].revents != 0 ? 1 : 0)) return arrivals;
  if (s.zap_handler) s.check_clients();
  if (s.nodes) s.read_nodes(arrivals);
  if (s.leader) s.read_leader(arrivals);
  s.read_calls(arrivals);
  s.read_roles(arrivals);
  return arrivals;
}

/// Answers ZeroMQ's authentication requests (ZAP), whose last frame is the client's public key.
void Channel::Sockets::check_clients() {
  for (zmq::message_t frame; zap_handler.recv(frame, zmq::recv_flags::dontwait);) {
    Strings request = {frame.to_string()};
    while (frame.more() && zap_handler.recv(frame)) request.push_back(frame.to_string());
    const ChannelKeys::Key& key = keys.follower_public;
    const bool known = request.size() == 7 && request[5] == "CURVE" &&
                       request[6].size() == key.size() &&
                       sodium_memcmp(request[6].data(), key.data(), key.size()) == 0;
    for (const std::string& part : Strings{"1.0", request.at(1), known ? "200" : "400", "", ""}) {
      zap_handler.send(zmq::buffer(part), zmq::send_flags::sndmore);
    }
    zap_handler.send(zmq::message_t(), zmq::send_flags::none);
  }
}

void Channel::Sockets::read_roles(std::vector<Arrival>& arrivals) {
  for (int i = 0; i < kMessagesPerTurn; ++i) {
    auto received = receive_frames(roles, true, kFrameBytes);
    if (!received) return;
    arrivals.push_back({Kind::kFromRole, std::move(received->route), std::move(received->bytes)});
  }
}

void Channel::Sockets::read_nodes(std::vector<Arrival>& arrivals) {
  for (int i = 0; i < kMessagesPerTurn; ++i) {
    auto received = receive_frames(nodes->socket, true, max_from_node);
    // Descriptors are reused, so the end of the last connection must be seen before the next one.
    read_connections(arrivals);
    if (!received) return;
    arrivals.push_back(
        {Kind::kFromNode, received->route, std::move(received->bytes), std::move(received->peer)});
    if (const auto open = route_by_fd.find(received->fd); open != route_by_fd.end()) {
      open->second = received->route;
    } else {
      // The end of its connection overtook this message, which must not pass for a sign of life.
      arrivals.push_back({Kind::kNodeDropped, received->route});
    }
  }
}

void Channel::Sockets::read_connections(std::vector<Arrival>& arrivals) {
  while (const auto event = nodes->next_event()) {
    const auto ended = route_by_fd.extract(event->fd);
    if (ended && !ended.mapped().empty()) arrivals.push_back({Kind::kNodeDropped, ended.mapped()});
    if (event->type == ZMQ_EVENT_ACCEPTED) route_by_fd[event->fd] = "";
  }
}

void Channel::Sockets::read_leader(std::vector<Arrival>& arrivals) {
  if (spare && (spare->socket.get(zmq::sockopt::events) & ZMQ_POLLIN) != 0)
    leader = std::move(spare);
  for (int i = 0; i < kMessagesPerTurn; ++i) {
    auto received = receive_frames(leader->socket, false, max_from_leader);
    if (!received) break;
    // Only the first message proves both ways: later ones come unasked.
    if (!std::exchange(heard_leader, true)) spare.reset();
    arrivals.push_back({Kind::kFromLeader, "", std::move(received->bytes)});
  }
  while (const auto event = leader->next_event()) {
    if (leader->connected) continue;
    arrivals.push_back(
        {event->type == ZMQ_EVENT_DISCONNECTED ? Kind::kLeaderDropped : Kind::kKeysRefused});
  }
  while (spare && spare->next_event()) {
  }
}

void Channel::Sockets::read_calls(std::vector<Arrival>& arrivals) {
  for (auto& [endpoint, call] : calls) {
    if (auto received = receive_frames(call.socket, false, max_from_leader)) {
      call.hang_up_at = monotonic_now() + kCallPatience;
      call.answered = true;
      arrivals.push_back({Kind::kFromLeader, "", std::move(received->bytes)});
    }
  }
}

void send_and_hang_up(const Strings& endpoints, const ChannelKeys& keys, std::string_view bytes) {
  zmq::context_t context;
  for (const std::string& endpoint : endpoints) {
    zmq::socket_t socket = open_socket(context, zmq::socket_type::dealer, 1000);
    connect(socket, endpoint, keys);
    send_frames(socket, bytes);
  }
}

struct ChannelClient::Socket {
  zmq::context_t context{1, 4};
  zmq::socket_t dealer = open_socket(context, zmq::socket_type::dealer, kLingerMilliseconds);
};

ChannelClient::ChannelClient(const std::string& role_address)
    : socket_(std::make_unique<Socket>()) {
  socket_->dealer.set(zmq::sockopt::sndhwm, 0);
  socket_->dealer.connect(role_address);
}

ChannelClient::~ChannelClient() = default;

void ChannelClient::send(std::string_view bytes) { send_frames(socket_->dealer, bytes); }

std::optional<std::string> ChannelClient::receive(Time deadline) {
  zmq_pollitem_t item{socket_->dealer.handle(), 0, ZMQ_POLLIN, 0};
  zmq_poll(&item, 1, poll_timeout(deadline));
  auto received = receive_frames(socket_->dealer, false, SIZE_MAX);
  return received ? std::optional(std::move(received->bytes)) : std::nullopt;
}

}  // namespace psrun

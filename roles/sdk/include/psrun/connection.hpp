// The SDK's connection to psrun's ZeroMQ ROUTER, as a DEALER over a plain Unix socket. It speaks
// ZMTP 2.0, which has no handshake to wait for, so a report needs no thread and survives an exit.
#pragma once

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

namespace psrun::sdk_detail {

class Connection {
 public:
  Connection() = default;
  Connection(Connection&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  ~Connection() { hang_up(); }

  // Never waits: what psrun cannot take is dropped.
  void post(std::string_view address, std::string_view message) {
    for (int i = 0; i < kTries && (socket_ >= 0 || dial(address, SOCK_NONBLOCK)); ++i) {
      if (send(frame(message)) || errno == EAGAIN) return;
      hang_up();
    }
  }

  // Waits until psrun has answered or is gone.
  void deliver(std::string_view address, std::string_view message) {
    if (socket_ >= 0) fcntl(socket_, F_SETFL, 0);
    for (int i = 0; i < kTries && (socket_ >= 0 || dial(address, 0)); ++i) {
      if (send(frame(message)) && answered()) return;
      hang_up();
    }
  }

 private:
  // A living psrun may drop a connection: some ZeroMQs time out the handshake that 2.0 lacks.
  static constexpr int kTries = 3;
  static constexpr std::string_view kScheme = "ipc://";
  // The signature, revision 1, DEALER, and an empty identity.
  static constexpr std::string_view kGreeting{"\xff\0\0\0\0\0\0\0\0\x7f\1\5\0\0", 14};

  static std::string frame(std::string_view message) {
    std::string bytes = "\2";  // A long frame: its length has eight bytes.
    for (int shift = 56; shift >= 0; shift -= 8) {
      bytes += static_cast<char>(static_cast<unsigned long long>(message.size()) >> shift);
    }
    return bytes.append(message);
  }

  template <typename Call>
  static ssize_t despite_signals(Call call) {
    for (;;) {
      if (const ssize_t result = call(); result >= 0 || errno != EINTR) return result;
    }
  }

  bool dial(std::string_view address, int flags) {
    if (!address.starts_with(kScheme)) return false;
    sockaddr_un peer{};
    peer.sun_family = AF_UNIX;
    address.copy(peer.sun_path, sizeof peer.sun_path - 1, kScheme.size());
    socket_ = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    const auto connect = [&] {
      return ::connect(socket_, reinterpret_cast<const sockaddr*>(&peer), sizeof peer);
    };
    if (despite_signals(connect) != 0 || !send(kGreeting)) hang_up();
    return socket_ >= 0;
  }

  // Linux takes so few bytes whole or not at all.
  bool send(std::string_view bytes) const {
    errno = 0;
    const auto send = [&] { return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL); };
    return std::cmp_equal(despite_signals(send), bytes.size());
  }

  // The answer is a JSON object, and psrun's greeting has no brace.
  bool answered() const {
    char byte = 0;
    while (byte != '}' && despite_signals([&] { return ::recv(socket_, &byte, 1, 0); }) == 1) {
    }
    return byte == '}';
  }

  void hang_up() {
    if (socket_ >= 0) ::close(std::exchange(socket_, -1));
  }

  int socket_ = -1;
};

}  // namespace psrun::sdk_detail

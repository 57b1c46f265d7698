#include "spawner/port_claims.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "base/error.hpp"
#include "base/names.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

constexpr int kBlockPorts = 16;

std::string claim_name_of(int port) { return cat("psrun-port-", port); }
std::string block_name_of(int port) { return cat("psrun-block-", port / kBlockPorts); }

/// A socket that `attach`, which is bind or connect, has tied to the name; or none.
Fd abstract_socket(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket) throw system_error("create a socket");
  sockaddr_un where{.sun_family = AF_UNIX};
  name.copy(where.sun_path + 1, sizeof where.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&where), length) != 0) return {};
  return socket;
}

/// 0, or the errno that a role would get.
int try_bind(in_addr_t address, int port, bool reuse) {
  const Fd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!probe) throw system_error("create a socket");
  const int on = 1;
  if (reuse) ::setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in where{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {.s_addr = address}};
  return ::bind(probe.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) == 0 ? 0
                                                                                           : errno;
}

}  // namespace

Fd PortClaims::claim(int port) const {
  Fd single = abstract_socket(claim_name_of(port), ::bind);
  // In this order, because a block is taken before its single claims are let go.
  const auto block = by_block_.find(port / kBlockPorts);
  const bool block_is_open = block != by_block_.end() && !block->second.empty();
  if (single && !block_is_open && abstract_socket(block_name_of(port), ::connect)) return {};
  return single;
}

void PortClaims::keep(int port, Fd claim) {
  std::vector<Fd>& singles = by_block_[port / kBlockPorts];
  singles.push_back(std::move(claim));
  if (singles.size() < kBlockPorts) return;
  if (Fd block = abstract_socket(block_name_of(port), ::bind)) {
    others_.push_back(std::move(block));
    singles.clear();
  }
}

bool PortClaims::try_claim(int port) {
  Fd claimed = claim(port);
  if (!claimed || try_bind(INADDR_ANY, port, false) != 0) return false;
  keep(port, std::move(claimed));
  return true;
}

void PortClaims::require(const std::string& address, int port) {
  // Nodes on further loopback addresses stand for other machines, each with its own ports.
  const bool rehearsed = is_loopback(address) && address != "127.0.0.1";
  Fd claimed =
      rehearsed ? abstract_socket(cat(claim_name_of(port), "-", address), ::bind) : claim(port);
  const int error = claimed ? try_bind(::inet_addr(address.c_str()), port, true) : EADDRINUSE;
  if (error == 0) {
    return rehearsed ? others_.push_back(std::move(claimed)) : keep(port, std::move(claimed));
  }
  claimed = {};
  const std::string problem = error == EADDRINUSE
                                  ? describe_taken_port(port)
                                  : cat("port ", port, " cannot be used: ", errno_text(error));
  throw Error(kExitCannotGoOn,
              cat(problem, " on ", address, "; choose another, or let psrun pick free ports"));
}

std::string describe_taken_port(int port) {
  const std::string holder =
      holder_of(port, {"@" + claim_name_of(port), "@" + block_name_of(port)});
  return cat("port ", port, " is in use by ",
             holder.empty() ? "another user's process or a closing connection" : holder);
}

}  // namespace psrun

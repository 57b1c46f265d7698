#include "spawner/port_claims.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "base/error.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

std::string claim_name_of(int port) { return cat("psrun-port-", port); }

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

bool PortClaims::claim_name(const std::string& name) {
  Fd claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!claim) throw system_error("create a socket");
  sockaddr_un where{.sun_family = AF_UNIX};
  name.copy(where.sun_path + 1, sizeof where.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  if (::bind(claim.get(), reinterpret_cast<const sockaddr*>(&where), length) != 0) return false;
  claims_.push_back(std::move(claim));
  return true;
}

bool PortClaims::try_claim(int port) {
  if (!claim_name(claim_name_of(port))) return false;
  if (try_bind(INADDR_ANY, port, false) == 0) return true;
  claims_.pop_back();
  return false;
}

void PortClaims::require(const std::string& address, int port) {
  // Nodes on further loopback addresses stand for other machines, each with its own ports.
  const bool rehearsed = address.starts_with("127.") && address != "127.0.0.1";
  const bool claimed = claim_name(claim_name_of(port) + (rehearsed ? "-" + address : ""));
  const int error = claimed ? try_bind(::inet_addr(address.c_str()), port, true) : EADDRINUSE;
  if (error == 0) return;
  if (claimed) claims_.pop_back();
  const std::string problem = error == EADDRINUSE
                                  ? describe_taken_port(port)
                                  : cat("port ", port, " cannot be used: ", errno_text(error));
  throw Error(kExitCannotGoOn,
              cat(problem, " on ", address, "; choose another, or let psrun pick free ports"));
}

std::string describe_taken_port(int port) {
  const std::string holder = holder_of(port, claim_name_of(port));
  return cat("port ", port, " is in use by ",
             holder.empty() ? "another user's process or a closing connection" : holder);
}

}  // namespace psrun

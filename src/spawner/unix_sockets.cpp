#include "spawner/unix_sockets.hpp"

#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/files.hpp"

namespace psrun {

// /proc does not show the other end, so this asks as `ss` does. See sock_diag(7).
std::map<std::uint64_t, std::uint64_t> unix_peers() {
  struct Request {
    nlmsghdr header{sizeof(Request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP};
    unix_diag_req body{.sdiag_family = AF_UNIX,
                       .udiag_states = 1 << TCP_ESTABLISHED,
                       .udiag_show = UDIAG_SHOW_PEER};
  } const request;
  struct Answer {
    nlmsghdr header;
    unix_diag_msg body;
    nlattr attribute;
    std::uint32_t peer;
  } answer{};
  std::map<std::uint64_t, std::uint64_t> peers;
  const Fd link(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (::send(link.get(), &request, sizeof request, 0) < 0) return peers;
  std::array<char, 32768> buffer{};
  for (ssize_t size = 0; (size = ::recv(link.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for (ssize_t at = 0; at < size; at += NLMSG_ALIGN(answer.header.nlmsg_len)) {
      std::memcpy(&answer, &buffer[at], std::min<std::size_t>(sizeof answer, size - at));
      if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return peers;
      if (answer.attribute.nla_type == UNIX_DIAG_PEER) peers[answer.body.udiag_ino] = answer.peer;
    }
  }
  return peers;
}

}  // namespace psrun

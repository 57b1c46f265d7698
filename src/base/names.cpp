#include "base/names.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>

#include "base/files.hpp"

namespace psrun {
namespace {

std::string text_of(const sockaddr* address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text.data(),
              text.size());
  return text.data();
}

}  // namespace

bool is_loopback(const std::string& host) {
  return host.starts_with("127.") || host == "localhost";
}

std::string own_host_name() {
  std::array<char, NI_MAXHOST> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string look_up(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return "";
  std::string best;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const std::string address = text_of(entry->ai_addr);
    if (best.empty() || (is_loopback(best) && !is_loopback(address))) best = address;
  }
  ::freeaddrinfo(list);
  return best;
}

bool has_ipv6_address(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET6, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return false;
  const auto& address = reinterpret_cast<const sockaddr_in6*>(list->ai_addr)->sin6_addr;
  const bool genuine = !IN6_IS_ADDR_V4MAPPED(&address);
  ::freeaddrinfo(list);
  return genuine;
}

std::vector<std::pair<std::string, std::string>> list_interfaces() {
  std::vector<std::pair<std::string, std::string>> interfaces;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) != 0)
      interfaces.emplace_back(entry->ifa_name, text_of(entry->ifa_addr));
  }
  ::freeifaddrs(list);
  return interfaces;
}

std::string source_address_towards(const std::string& peer) {
  const Fd probe(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_in where{
      .sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {::inet_addr(peer.c_str())}};
  auto* generic = reinterpret_cast<sockaddr*>(&where);
  socklen_t length = sizeof where;
  if (::connect(probe.get(), generic, length) != 0) return "";
  return ::getsockname(probe.get(), generic, &length) == 0 ? text_of(generic) : "";
}

}  // namespace psrun

#include "platforms/names.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>

#include "base/files.hpp"

namespace psrun {

std::string own_host_name() {
  std::array<char, NI_MAXHOST> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string look_up(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return "";
  std::array<char, NI_MAXHOST> address{};
  ::getnameinfo(found->ai_addr, found->ai_addrlen, address.data(), address.size(), nullptr, 0,
                NI_NUMERICHOST);
  ::freeaddrinfo(found);
  return address.data();
}

std::string interface_address(const std::string& name) {
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  const Fd probe(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::ioctl(probe.get(), SIOCGIFADDR, &request) != 0) return "";
  return ::inet_ntoa(reinterpret_cast<const sockaddr_in*>(&request.ifr_addr)->sin_addr);
}

}  // namespace psrun

#include "platforms/names.hpp"

#include <netdb.h>
#include <unistd.h>

#include <array>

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

}  // namespace psrun

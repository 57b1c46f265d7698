#include "health/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <array>
#include <deque>
#include <mutex>
#include <thread>

#include "base/files.hpp"
#include "base/time.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxLookups = 32;
constexpr Duration kRetryPause = 200ms;

std::string text_of(const sockaddr* address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text.data(),
              text.size());
  return text.data();
}

/// Prefers an address that other machines could use. Empty if the name does not resolve.
std::string look_up(const std::string& name) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return "";
  std::string best;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const std::string address = text_of(entry->ai_addr);
    if (best.empty() || (best.starts_with("127.") && !address.starts_with("127."))) best = address;
  }
  ::freeaddrinfo(list);
  return best;
}

}  // namespace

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

/// A look-up cannot be interrupted, so the threads are detached and share this with the Resolver.
struct Resolver::Shared {
  void work() {
    std::unique_lock lock(mutex);
    while (!queue.empty() && !abandoned) {
      const auto [name, not_before] = queue.front();
      queue.pop_front();
      lock.unlock();
      std::this_thread::sleep_for(not_before - monotonic_now());
      std::string address = look_up(name);
      lock.lock();
      if (address.empty()) {
        queue.emplace_back(name, monotonic_now() + kRetryPause);
      } else {
        addresses[name] = std::move(address);
      }
    }
    if (addresses.size() == hosts.size()) done.write = {};
  }

  Strings hosts;
  std::mutex mutex;
  std::deque<std::pair<std::string, Time>> queue;
  std::map<std::string, std::string> addresses;
  bool abandoned = false;
  Pipe done = Pipe::open();
};

Resolver::Resolver(const Strings& hosts) : shared_(std::make_shared<Shared>()) {
  const std::lock_guard lock(shared_->mutex);
  shared_->hosts = hosts;
  for (const std::string& host : hosts) {
    in_addr numeric{};
    if (::inet_pton(AF_INET, host.c_str(), &numeric) == 1) {
      shared_->addresses[host] = host;
    } else {
      shared_->queue.emplace_back(host, Time());
    }
  }
  if (shared_->queue.empty()) shared_->done.write = {};
  for (std::size_t i = 0; i < std::min(shared_->queue.size(), kMaxLookups); ++i) {
    std::thread([shared = shared_] { shared->work(); }).detach();
  }
}

Resolver::~Resolver() {
  const std::lock_guard lock(shared_->mutex);
  shared_->abandoned = true;
}

int Resolver::fd() const { return shared_->done.read.get(); }

Strings Resolver::unresolved() const {
  const std::lock_guard lock(shared_->mutex);
  Strings names = shared_->hosts;
  std::erase_if(names, [&](const std::string& name) { return shared_->addresses.contains(name); });
  return names;
}

std::map<std::string, std::string> Resolver::addresses() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->addresses;
}

}  // namespace psrun

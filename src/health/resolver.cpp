#include "health/resolver.hpp"

#include <arpa/inet.h>

#include <deque>
#include <mutex>
#include <thread>

#include "base/files.hpp"
#include "base/names.hpp"
#include "base/time.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxLookups = 32;
constexpr Duration kRetryPause = 200ms;

}  // namespace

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

#include "health/resolver.hpp"

#include <arpa/inet.h>

#include <algorithm>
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
constexpr Duration kFresh = 1s;

}  // namespace

/// A look-up cannot be interrupted, so the threads are detached and share this with the Resolver.
struct Resolver::Shared : std::enable_shared_from_this<Shared> {
  struct Name {
    std::string address;
    bool has_ipv6 = false;
    Time fresh_until{};  ///< kNever for a numeric address.
    bool queued = false;
  };

  void ask(const std::string& host) {
    Name& name = names[host];
    if (in_addr numeric{}; ::inet_pton(AF_INET, host.c_str(), &numeric) == 1)
      name = {.address = host, .fresh_until = kNever};
    if (monotonic_now() < name.fresh_until || std::exchange(name.queued, true)) return;
    queue.emplace_back(host, Time());
    if (workers == kMaxLookups) return;
    std::thread([self = shared_from_this()] { self->work(); }).detach();
    ++workers;
  }

  void work() {
    std::unique_lock lock(mutex);
    while (!queue.empty()) {
      const auto [host, not_before] = queue.front();
      queue.pop_front();
      lock.unlock();
      std::this_thread::sleep_for(not_before - monotonic_now());
      const std::string address = look_up(host);
      const bool has_ipv6 = address.empty() && has_ipv6_address(host);
      lock.lock();
      Name& name = names[host];
      name = {address.empty() ? name.address : address, has_ipv6, monotonic_now() + kFresh};
      name.queued = name.address.empty() && retries;
      if (name.queued) queue.emplace_back(host, monotonic_now() + kRetryPause);
    }
    if (--workers == 0) done.write = {};
  }

  Strings those(const auto& holds) {
    const std::lock_guard lock(mutex);
    Strings found = hosts;
    std::erase_if(found, [&](const std::string& host) { return !holds(names[host]); });
    return found;
  }

  Strings hosts;
  std::mutex mutex;
  std::deque<std::pair<std::string, Time>> queue;
  std::map<std::string, Name> names;
  std::size_t workers = 0;
  bool retries = true;
  Pipe done = Pipe::open();
};

Resolver::Resolver(const Strings& hosts) : shared_(std::make_shared<Shared>()) {
  const std::lock_guard lock(shared_->mutex);
  shared_->hosts = hosts;
  for (const std::string& host : hosts) shared_->ask(host);
  if (shared_->workers == 0) shared_->done.write = {};
}

Resolver::~Resolver() {
  const std::lock_guard lock(shared_->mutex);
  shared_->retries = false;
  shared_->queue.clear();
}

int Resolver::fd() const { return shared_->done.read.get(); }

Strings Resolver::unresolved() const {
  return shared_->those([](const Shared::Name& name) { return name.address.empty(); });
}

Strings Resolver::only_ipv6() const {
  return shared_->those(
      [](const Shared::Name& name) { return name.address.empty() && name.has_ipv6; });
}

std::map<std::string, std::string> Resolver::addresses() const {
  const std::lock_guard lock(shared_->mutex);
  std::map<std::string, std::string> addresses;
  for (const auto& [host, name] : shared_->names) {
    if (!name.address.empty()) addresses[host] = name.address;
  }
  return addresses;
}

std::string Resolver::address_of(const std::string& host) const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->names[host].address;
}

void Resolver::stop_retrying() {
  const std::lock_guard lock(shared_->mutex);
  shared_->retries = false;
}

void Resolver::look_again(const std::string& host) {
  const std::lock_guard lock(shared_->mutex);
  shared_->ask(host);
}

}  // namespace psrun

#include "runtime/poller.hpp"

#include <sys/epoll.h>

#include <array>

#include "base/error.hpp"

namespace psrun {

Poller::Poller() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw system_error("create an epoll descriptor");
}

void Poller::watch(int fd, std::function<void()> on_readable) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) throw system_error("watch a pipe");
  handlers_[fd] = std::move(on_readable);
}

void Poller::watch_for_room(int fd, std::function<void()> on_writable) {
  watch(fd, std::move(on_writable));
  epoll_event event{.events = EPOLLOUT, .data = {.fd = fd}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Poller::forget(int fd) {
  if (handlers_.erase(fd) > 0) ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Poller::pause(int fd, bool paused) {
  epoll_event event{.events = paused ? 0U : EPOLLIN, .data = {.fd = fd}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Poller::close(Fd& fd) {
  forget(fd.get());
  fd = {};
}

void Poller::dispatch() {
  std::array<epoll_event, 64> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    const auto found = handlers_.find(events[i].data.fd);
    // Called on a copy, because a handler may close its own descriptor.
    if (found != handlers_.end()) std::function(found->second)();
  }
}

}  // namespace psrun

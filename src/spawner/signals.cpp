#include "spawner/signals.hpp"

#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <span>

#include "base/error.hpp"

namespace psrun {
namespace {

/// `timeout` signals its child and then its group. That is one request, not two.
constexpr Duration kSameRequestWindow = 30ms;

bool is_ignored(int number) {
  struct sigaction current {};
  return ::sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
}

sigset_t watched_signals() {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2})
    ::sigaddset(&set, number);
  if (!is_ignored(SIGHUP)) ::sigaddset(&set, SIGHUP);
  return set;
}

}  // namespace

void block_signals() {
  // With SIGCHLD ignored, the kernel would throw exit statuses away.
  ::signal(SIGCHLD, SIG_DFL);
  // SIGTTOU: the supervisor writes to the terminal from outside the foreground group.
  for (const int number : {SIGPIPE, SIGXFSZ, SIGTTOU}) ::signal(number, SIG_IGN);
  const sigset_t set = watched_signals();
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
}

Fd open_signal_fd() {
  const sigset_t set = watched_signals();
  Fd fd(::signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd) throw system_error("watch for signals");
  return fd;
}

int read_signal(int signal_fd) {
  signalfd_siginfo info{};
  return ::read(signal_fd, &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo)
                                                              : 0;
}

bool is_stop_request(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
}

SignalInbox::SignalInbox(Fd lifeline)
    : own_(open_signal_fd()),
      lifeline_(std::move(lifeline)),
      both_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!both_) throw system_error("watch for signals");
  set_nonblocking(lifeline_.get());
  for (const int fd : {own_.get(), lifeline_.get()}) {
    epoll_event readable{.events = EPOLLIN};
    ::epoll_ctl(both_.get(), EPOLL_CTL_ADD, fd, &readable);
  }
}

SignalInbox::News SignalInbox::read() {
  News news;
  while (const int number = read_signal(own_.get())) {
    if (number == SIGCHLD) news.child_changed = true;
    if (is_stop_request(number)) count(number, direct_requests_, news);
  }
  while (lifeline_) {
    std::array<unsigned char, 4096> bytes;
    const ssize_t length = ::read(lifeline_.get(), bytes.data(), bytes.size());
    if (length < 0) break;
    if (length == 0) {
      news.guardian_died = true;
      lifeline_ = {};
    }
    for (const int number : std::span(bytes).first(length)) {
      if (is_stop_request(number)) {
        count(number, forwarded_requests_, news);
      } else if (number == kReaderIsAlive) {
        news.reader_is_alive = true;
      } else if (number == kStopIsForJob) {
        stop_is_for_job_ = true;
      } else if (number >= 128) {
        news.input += static_cast<char>(number);
      } else if (number != 0) {
        news.signals.push_back(number);
      }
    }
  }
  // The kernel hangs up on a stopped process whose parent dies. Nobody asked for that.
  if (news.guardian_died) std::erase(news.signals, SIGHUP);
  return news;
}

/// A service manager signals both processes, so a request counts once however it arrives.
void SignalInbox::count(int number, int& from_this_source, News& news) {
  if (++from_this_source <= requests_) return;
  const Time now = monotonic_now();
  const bool echo = requests_++ > 0 && now - last_request_at_ < kSameRequestWindow;
  // A closing terminal hangs up more than once.
  if (echo || (number == SIGHUP && requests_ > 1)) return;
  last_request_at_ = now;
  news.signals.push_back(number);
}

}  // namespace psrun

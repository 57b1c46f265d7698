#include "spawner/guardian.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "spawner/procfs.hpp"
#include "spawner/reaper.hpp"
#include "spawner/signals.hpp"

namespace psrun {
namespace {

constexpr int kAncestorPollMilliseconds = 200;

std::vector<pid_t> ancestors_through_shells() {
  std::vector<pid_t> ancestors;
  for (pid_t pid = ::getppid(); pid > 1;) {
    const auto info = process_info(pid);
    if (!info) break;
    ancestors.push_back(pid);
    pid = is_shell(pid) ? info->parent : 0;
  }
  return ancestors;
}

/// Lets Ctrl-Z do what it would have done, and returns after `fg` or `bg`.
void stop_self() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGTSTP);
  ::raise(SIGTSTP);
  ::sigprocmask(SIG_UNBLOCK, &set, nullptr);
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
}

class Guardian {
 public:
  Guardian(const Guard& guard, Fd signals, Fd lifeline, std::vector<pid_t> ancestors)
      : signals_(std::move(signals)),
        lifeline_(std::move(lifeline)),
        input_(guard.signals_on_stdin ? STDIN_FILENO : -1),
        ancestors_(std::move(ancestors)) {
    set_nonblocking(lifeline_.get());
  }

  ExitStatus wait_for(pid_t supervisor) {
    while (true) {
      std::array<pollfd, 2> watched = {{{signals_.get(), POLLIN}, {input_, POLLIN}}};
      ::poll(watched.data(), watched.size(), ancestors_.empty() ? -1 : kAncestorPollMilliseconds);
      if (watched[1].revents != 0) forward_input();
      forward_signals();
      check_ancestors();
      while (const auto news = reap_child()) {
        if (news->pid == supervisor && news->stop_signal == 0) return news->exit;
      }
    }
  }

 private:
  void forward(int number) {
    write_all(lifeline_.get(), std::string(1, static_cast<char>(number)));
  }

  void forward_signals() {
    while (const int number = read_signal(signals_.get())) {
      if (number != SIGCHLD) forward(number);
      if (number != SIGTSTP) continue;
      stop_self();
      forward(SIGCONT);
    }
  }

  void forward_input() {
    std::array<char, 4096> bytes;
    if (const ssize_t count = ::read(input_, bytes.data(), bytes.size()); count > 0) {
      write_all(lifeline_.get(), {bytes.data(), static_cast<std::size_t>(count)});
      return;
    }
    input_ = -1;
    lifeline_ = {};
  }

  void check_ancestors() {
    if (std::ranges::all_of(ancestors_, [](pid_t pid) { return process_info(pid).has_value(); })) {
      return;
    }
    ancestors_.clear();
    forward(SIGTERM);
  }

  Fd signals_;
  Fd lifeline_;
  int input_;
  std::vector<pid_t> ancestors_;
};

/// Never waits: the console may be what made the user kill the job.
void tell_user(const std::string& text) {
  pollfd errors{STDERR_FILENO, POLLOUT};
  if (::poll(&errors, 1, 0) == 1) write_all(STDERR_FILENO, text);
}

/// The guardian reports an abort, whether it comes from here or from inside a library.
int run_or_abort(const std::function<int(Fd)>& supervisor, Fd lifeline) try {
  return supervisor(std::move(lifeline));
} catch (const std::exception& error) {
  tell_user(cat("psrun: cannot go on: ", error.what(), "\n"));
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::abort();
}

Error explain_death(const Guard& guard, const ExitStatus& exit) {
  const std::string text = cat("the supervisor process ", exit.describe(),
                               guard.job_survives ? "; this node's processes have been killed"
                                                  : "; the job has been killed");
  if (exit.signal != SIGABRT) return {exit.shell_status(), text};
  return out_of_resources(text + ". That happens when it cannot get a thread or memory");
}

}  // namespace

void run_guarded(const Guard& guard, const std::function<int(Fd)>& supervisor) {
  block_signals();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // As in `agent & exec psrun ...`: those are not the job's.
  const std::vector<pid_t> spared = own_children();
  std::vector<pid_t> ancestors;
  if (guard.stop_with_parent) ancestors = ancestors_through_shells();
  Pipe lifeline = Pipe::open();
  Fd signals = open_signal_fd();

  const pid_t child = ::fork();
  if (child < 0) throw out_of_resources(system_error("create a process").what());
  if (child == 0) {
    lifeline.write = {};
    signals = {};
    // Out of the foreground group, so that what kills the guardian's group leaves one to sweep.
    ::setpgid(0, 0);
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    const int status = run_or_abort(supervisor, std::move(lifeline.read));
    sweep_descendants();
    guard.clean_up();
    ::_exit(status);
  }

  lifeline.read = {};
  Guardian guardian(guard, std::move(signals), std::move(lifeline.write), std::move(ancestors));
  const ExitStatus exit = guardian.wait_for(child);
  if (exit.signal == 0) ::_exit(exit.code);
  sweep_descendants(spared);
  const Error death = explain_death(guard, exit);
  guard.on_killed(death);
  guard.clean_up();
  tell_user(cat("psrun: ", death.what(), "\n"));
  ::_exit(death.status());
}

}  // namespace psrun

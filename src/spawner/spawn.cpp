#include "spawner/spawn.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <boost/version.hpp>
#include <csignal>
#include <optional>
#include <utility>

// Boost's own test for vfork does not know glibc.
#define BOOST_POSIX_HAS_VFORK 1
#if BOOST_VERSION >= 108600
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/error.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/posix.hpp>
namespace bp = boost::process::v1;
#else
#include <boost/process/child.hpp>
#include <boost/process/error.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/posix.hpp>
namespace bp = boost::process;
#endif

#include "base/error.hpp"
#include "spawner/program.hpp"

namespace psrun {
namespace {

std::optional<rlimit> original_descriptor_limit;

enum class Step : int { kSession, kCores, kDescriptors, kExec };

struct ChildError {
  Step step;
  int number;
};

/// Carries a child's failure to psrun. Boost's own way fails where vfork is emulated by fork. A
/// pipe always works but waits for more of exec, so it is dropped once memory proves to be shared.
class ErrorPost {
 public:
  ErrorPost() {
    if (!memory_is_shared_) pipe_ = Pipe::open();
  }

  void child_began() { memory_is_shared_ = true; }

  void send(ChildError error) {
    error_ = error;
    [[maybe_unused]] const ssize_t written = ::write(pipe_.write.get(), &error, sizeof error);
  }

  std::optional<ChildError> receive() {
    pipe_.write = {};
    ChildError error{};
    if (pipe_.read && ::read(pipe_.read.get(), &error, sizeof error) == sizeof error) return error;
    return error_;
  }

 private:
  static inline bool memory_is_shared_ = false;
  Pipe pipe_;
  std::optional<ChildError> error_;
};

/// Handlers do not survive exec, but ignored signals do.
std::vector<int> ignored_signals() {
  std::vector<int> ignored;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction current {};
    if (::sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_IGN) {
      ignored.push_back(number);
    }
  }
  return ignored;
}

bool place(int from, int to) {
  return from == to ? ::fcntl(to, F_SETFD, 0) == 0 : ::dup2(from, to) == to;
}

/// Between vfork and exec the child shares psrun's memory, so it makes system calls only.
class ChildSetup : public bp::extend::handler {
 public:
  ChildSetup(SpawnRequest& request, const std::vector<int>& ignored, ErrorPost& errors)
      : request_(request), ignored_(ignored), errors_(errors) {
    for (const std::string& word : request.command) arguments_.push_back(word.c_str());
    arguments_.push_back(nullptr);
    request.environment.push_back(nullptr);
    for (const int core : request.cores) CPU_SET(core, &cores_);
  }

  template <typename Executor>
  void on_setup(Executor& executor) const {
    executor.exe = arguments_.front();
    executor.cmd_line = const_cast<char**>(arguments_.data());
    executor.env = const_cast<char**>(request_.environment.data());
  }

  template <typename Executor>
  void on_exec_setup(Executor& /*executor*/) const {
    errors_.child_began();
    if (::setsid() < 0) fail(Step::kSession);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The parent may have died before the line above took effect.
    if (::getppid() != parent_) ::_exit(kExitCannotGoOn);
    if (!request_.cores.empty() && ::sched_setaffinity(0, sizeof cores_, &cores_) != 0) {
      fail(Step::kCores);
    }
    if (!place(request_.input, 0) || !place(request_.output, 1) || !place(request_.errors, 2) ||
        (request_.descriptor_3 >= 0 && !place(request_.descriptor_3, 3))) {
      fail(Step::kDescriptors);
    }
    if (original_descriptor_limit) ::setrlimit(RLIMIT_NOFILE, &*original_descriptor_limit);
    for (const int number : ignored_) ::signal(number, SIG_DFL);
    sigset_t none;
    ::sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
  }

  template <typename Executor>
  void on_exec_error(Executor& /*executor*/, const std::error_code& error) const {
    errno = error.value();
    fail(Step::kExec);
  }

 private:
  [[noreturn]] void fail(Step step) const {
    errors_.send({step, errno});
    ::_exit(kExitCannotGoOn);
  }

  const SpawnRequest& request_;
  const std::vector<int>& ignored_;
  ErrorPost& errors_;
  pid_t parent_ = ::getpid();
  std::vector<const char*> arguments_;
  cpu_set_t cores_{};
};

Error explain(const ChildError& error, const std::string& program) {
  errno = error.number;
  switch (error.step) {
    case Step::kSession: return system_error("start a session");
    case Step::kCores: return system_error("pin it to its cores");
    case Step::kDescriptors: return system_error("redirect its output");
    case Step::kExec: break;
  }
  return explain_exec_error(program, error.number);
}

}  // namespace

pid_t spawn(SpawnRequest request) {
  static const std::vector<int> ignored = ignored_signals();
  ErrorPost errors;
  std::error_code vfork_error;
  bp::child child(ChildSetup(request, ignored, errors), bp::posix::use_vfork, vfork_error);
  child.detach();
  if (const auto error = errors.receive()) throw explain(*error, request.command.front());
  if (vfork_error) throw out_of_resources("cannot create a process: " + vfork_error.message());
  return child.id();
}

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw system_error("create a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

void seal_descriptors() {
  for (int fd = 0; fd <= 2; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  constexpr long kCloseRange = 436;
  constexpr unsigned kCloseOnExec = 4;
  if (::syscall(kCloseRange, 3U, ~0U, kCloseOnExec) == 0) return;
  // Old kernels lack close_range, and some containers refuse it.
  const Strings open = list_folder("/proc/self/fd");
  for (const std::string& name : open) {
    if (const int fd = std::stoi(name); fd > 2) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  for (int fd = 3; open.empty() && fd < 4096; ++fd) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void reserve_descriptors(std::size_t count) {
  const auto highest = static_cast<int>(std::min(count, raise_descriptor_limit()) - 1);
  const Fd stretcher(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, highest));
}

std::size_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (!original_descriptor_limit) original_descriptor_limit = limit;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace psrun

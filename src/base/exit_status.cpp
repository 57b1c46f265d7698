#include "base/exit_status.hpp"

#include <sys/wait.h>

#include <csignal>

#include "base/text.hpp"

namespace psrun {
namespace {

struct KnownSignal {
  int number;
  std::string_view name;
  std::string_view meaning;
};

constexpr KnownSignal kSignals[] = {
    {SIGHUP, "SIGHUP"},
    {SIGINT, "SIGINT"},
    {SIGQUIT, "SIGQUIT"},
    {SIGILL, "SIGILL", "illegal instruction"},
    {SIGTRAP, "SIGTRAP"},
    {SIGABRT, "SIGABRT", "aborted"},
    {SIGBUS, "SIGBUS", "bus error"},
    {SIGFPE, "SIGFPE", "arithmetic error"},
    {SIGKILL, "SIGKILL"},
    {SIGUSR1, "SIGUSR1"},
    {SIGSEGV, "SIGSEGV", "segmentation fault"},
    {SIGUSR2, "SIGUSR2"},
    {SIGPIPE, "SIGPIPE", "broken pipe"},
    {SIGALRM, "SIGALRM"},
    {SIGTERM, "SIGTERM"},
    {SIGCONT, "SIGCONT"},
    {SIGSTOP, "SIGSTOP"},
    {SIGTSTP, "SIGTSTP"},
    {SIGXCPU, "SIGXCPU", "CPU time limit exceeded"},
    {SIGXFSZ, "SIGXFSZ", "file size limit exceeded"},
    {SIGSYS, "SIGSYS", "forbidden system call"},
};

const KnownSignal* find_signal(int number) {
  for (const KnownSignal& known : kSignals) {
    if (known.number == number) return &known;
  }
  return nullptr;
}

}  // namespace

ExitStatus ExitStatus::from_wait(int wait_status) {
  if (WIFSIGNALED(wait_status)) return {.signal = WTERMSIG(wait_status)};
  return {.code = WEXITSTATUS(wait_status)};
}

bool ExitStatus::by_force() const {
  if (signal != 0) return signal != SIGABRT && signal != SIGPIPE;
  const int passed_on = code - kExitSignalBase;
  return passed_on == SIGKILL || passed_on == SIGSEGV || passed_on == SIGBUS ||
         passed_on == SIGILL || passed_on == SIGFPE;
}

std::string ExitStatus::describe() const {
  if (signal == 0) return cat("exited with status ", code);
  const KnownSignal* known = find_signal(signal);
  const bool explained = known != nullptr && !known->meaning.empty();
  return cat("was killed by ", signal_name(signal),
             explained ? cat(" (", known->meaning, ")") : "");
}

std::string signal_name(int number) {
  const KnownSignal* known = find_signal(number);
  return known != nullptr ? std::string(known->name) : cat("signal ", number);
}

std::optional<int> parse_signal(std::string_view text) {
  if (const auto number = parse_integer(text); number && *number > 0 && *number < NSIG) {
    return static_cast<int>(*number);
  }
  const std::string name = upper(trim(text));
  for (const KnownSignal& known : kSignals) {
    if (known.name == name || known.name.substr(3) == name) return known.number;
  }
  return std::nullopt;
}

}  // namespace psrun

// psrun-server: what --builtin_servers runs. psrun stops it once the trainers are done.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <psrun/ps/server.hpp>
#include <psrun/sdk.hpp>

#include "ps/core/invariant.hpp"

namespace {

// Slurm signals all of a job's processes at once, and the trainers need their servers to save.
void obey_only_psrun() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* signal, void*) {
    if (signal->si_pid == getppid()) _exit(0);
  };
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

int main() try {
  if (std::getenv("SLURM_JOB_ID") != nullptr) obey_only_psrun();
  const auto self = psrun::identity();
  if (!self) throw std::runtime_error("psrun starts this program: give it --builtin_servers");
  psrun::ps::Server server(*self);
  psrun::ready();
  server.run_forever();
} catch (const std::exception& error) {
  const char* why = dynamic_cast<const std::bad_alloc*>(&error) != nullptr
                        ? "out of memory; use more servers, or limit the tables with max_rows"
                        : error.what();
  std::fprintf(stderr, "psrun-server: %s\n", why);
  psrun::fail(why);
  return dynamic_cast<const psrun::ps::BrokenInvariant*>(&error) != nullptr ? 125 : 1;
}

#include <sys/resource.h>

#include <cstdio>
#include <psrun/ps/server.hpp>
#include <psrun/sdk.hpp>

#include "train/options.hpp"
#include "train/trainer.hpp"

namespace psrun::train {
namespace {

// A trainer needs four descriptors for each server, and the usual soft limit is 1024.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Better now than at the first restart, hours in.
void check_restart_policy(const Options& options) {
  const std::string policy = sdk_detail::variable("PSRUN_RESTART");
  if (policy == "process") {
    throw std::runtime_error(
        "--restart process cannot work, since the servers hold no checkpoint of their own; use "
        "--restart trainer, or --restart job with --checkpoint_dir");
  }
  if (policy == "trainer" && options.mode == ps::Mode::kSync && options.epochs > 0) {
    throw std::runtime_error(
        "--restart trainer cannot work in sync mode; use --mode async, or "
        "--restart job with --checkpoint_dir");
  }
}

int run_server(const Identity& self) {
  ps::Server server(self);
  ready();
  std::printf("listening on %s\n", self.endpoint.c_str());
  server.run();
  return 0;
}

int run(const std::vector<std::string>& arguments) {
  const auto self = identity();
  const Options options = parse_options(arguments, self ? self->trainer_count : 1);
  if (options.help) {
    std::fputs(kUsage, stdout);
    return 0;
  }
  if (!self) throw UsageError("start it through psrun: psrun --server_num 2 --worker_num 4 train");
  check_restart_policy(options);
  raise_descriptor_limit();
  return self->is_server ? run_server(*self) : run_trainer(options, *self);
}

}  // namespace
}  // namespace psrun::train

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    return psrun::train::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    // A lost peer is not this process's fault: psrun should look for the cause elsewhere.
    if (!dynamic_cast<const psrun::ps::PeerLost*>(&error)) psrun::fail(error.what());
    return dynamic_cast<const psrun::train::UsageError*>(&error) ? 2 : 1;
  }
}

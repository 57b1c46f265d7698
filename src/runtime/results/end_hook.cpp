#include "runtime/results/end_hook.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>

#include "logging/messages.hpp"
#include "runtime/processes/environment_block.hpp"
#include "runtime/results/result_store.hpp"
#include "spawner/reaper.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

pid_t start(const LaunchConfig& launch, const std::string& private_dir, const Ending& ending,
            int output) {
  Environment variables = launch.spec.variables;
  variables.insert(launch.machine.environment.begin(), launch.machine.environment.end());
  variables.erase("PSRUN_SECRET");
  variables["PSRUN_RESULT"] = ending.log_dir.empty() ? "" : cat(ending.log_dir, "/", kResultFile);
  variables["PSRUN_LOG_DIR"] = ending.log_dir;
  variables["PSRUN_JOB_ID"] = ending.outcome->job_id;
  EnvironmentBlock block;
  block.share(variables, private_dir);
  ProgramSearch search = launch.search;
  search.under_python.reset();
  return spawn({resolve_command(launch.spec.on_end, search), block.with({}, "on_end"),
                Pipe::open().read.get(), output, output});
}

/// Says what went wrong, if anything did.
std::string attend(const LaunchConfig& launch, LauncherResources& resources, const Ending& ending,
                   const std::function<bool()>& show_output, const Pipe& output) {
  const pid_t pid = start(launch, resources.private_dir, ending, output.write.get());
  const Duration limit = launch.spec.timeouts.on_end;
  for (const Time deadline = after(monotonic_now(), limit); monotonic_now() < deadline;) {
    const bool congested = resources.console.congested();
    std::array<pollfd, 2> watched = {
        {{resources.signals.fd(), POLLIN}, {congested ? -1 : output.read.get(), POLLIN}}};
    ::poll(watched.data(), watched.size(),
           poll_timeout(congested ? monotonic_now() + Console::kCongestionPause : deadline));
    if (!congested) show_output();
    const SignalInbox::News news = resources.signals.read();
    const bool asked = std::ranges::any_of(news.signals, is_stop_request);
    if (news.guardian_died || (asked && ++resources.stop_requests > 1)) {
      resources.hurried = true;
      return "was stopped";
    }
    while (const auto child = reap_child()) {
      if (child->pid == pid && child->stop_signal == 0)
        return child->exit.ok() ? "" : child->exit.describe();
    }
  }
  return cat("did not end within --on_end_timeout (", format_duration(limit), "), and was killed");
}

}  // namespace

void run_end_hook(const LaunchConfig& launch, LauncherResources& resources, const Ending& ending) {
  const auto source = std::make_shared<ConsoleSource>(ConsoleSource{LineTagger("[on_end] ")});
  std::string trouble;
  try {
    const Pipe output = Pipe::open();
    set_nonblocking(output.read.get());
    const auto show_output = [&] {
      std::array<char, 64 << 10> buffer;
      const ssize_t count = ::read(output.read.get(), buffer.data(), buffer.size());
      if (count > 0)
        resources.console.pass(source, {buffer.data(), static_cast<std::size_t>(count)});
      return count > 0;
    };
    trouble = attend(launch, resources, ending, show_output, output);
    sweep_descendants();
    while (show_output()) {
    }
  } catch (const Error& error) {
    trouble = cat("could not start: ", error.what());
  }
  resources.console.flush(source);
  if (!trouble.empty()) log::warning("the --on_end command " + trouble);
}

}  // namespace psrun

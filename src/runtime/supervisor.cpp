#include "runtime/supervisor.hpp"

#include "logging/messages.hpp"
#include "runtime/event_loop.hpp"
#include "runtime/joining.hpp"
#include "runtime/private_folder.hpp"
#include "spawner/guardian.hpp"
#include "spawner/reaper.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr const char* kResultFile = "result.json";

Verdict take_part(LaunchConfig& launch, LauncherResources& resources) {
  const Time start = monotonic_now();
  Cause cause;
  try {
    if (launch.spec.cluster.node_count == 1) LogFolder::check_writable(launch.spec.output.log_dir);
    check_descriptors(launch.spec, launch.spec.cluster.node_count == 1 ? 0 : -1, launch.machine,
                      raise_descriptor_limit());
    Channel channel(resources.health_address(), kMaxReportBytes, kMaxDirectiveBytes);
    auto joined = join_job(launch, channel, resources.signals);
    if (auto* identity = std::get_if<NodeIdentity>(&joined)) {
      Verdict verdict = run_event_loop(launch, resources, channel, *identity);
      channel.close_for_exit();
      return verdict;
    }
    cause = std::get<Cause>(joined);
  } catch (const Error& error) {
    cause = {.status = error.status(), .reason = error.what()};
  } catch (const std::exception& error) {
    cause = {.reason = cat("cannot go on: ", error.what())};
  }
  sweep_descendants();
  cause.host = launch.machine.label();
  return {std::make_shared<Outcome>(
      Outcome{.job_id = launch.spec.job_id, .cause = cause, .elapsed = monotonic_now() - start})};
}

void write_result(const LaunchConfig& launch, const Reporter& reporter, const std::string& address,
                  std::optional<LogFolder>& logs, Ending& ending) {
  try {
    if (!logs) {
      if (ending.outcome.cause && ending.outcome.cause->status == kExitUsage) return;
      logs.emplace(launch.spec.output.log_dir, random_hex(16), random_hex(8), address);
    }
  } catch (const Error&) {
    // Either that is the cause that is being reported, or a greater one is.
    return;
  }
  ending.log_dir = logs->path();
  logs->claim({kResultFile});
  const std::string path = cat(ending.log_dir, "/", kResultFile);
  if (!write_file_atomically(path, reporter.result_json(ending))) {
    log::warning(system_error("write " + shell_quote(path)).what());
  }
}

/// Writes result.json and what the platform keeps. Lets go of the folder, so that the next job
/// does not have to wait for a slow console.
void record(const LaunchConfig& launch, const Reporter& reporter, const std::string& address,
            std::optional<LogFolder> logs, Ending& ending) {
  write_result(launch, reporter, address, logs, ending);
  if (!launch.platform.on_end) return;
  launch.platform.on_end(ending.outcome, reporter.plain_failure(ending));
}

/// In the guardian, which knows nothing of the processes.
void record_killing(const LaunchConfig& launch, const Reporter& reporter,
                    const std::string& address, Cause cause) {
  std::optional<LogFolder> logs = LogFolder::left_by(launch.spec.output.log_dir, address);
  if (logs && logs->holds(kResultFile)) return;
  const Outcome outcome{.job_id = logs ? logs->job_id() : launch.spec.job_id,
                        .cause = std::move(cause)};
  Ending ending{outcome, nullptr};
  record(launch, reporter, address, std::move(logs), ending);
}

int supervise(LaunchConfig& launch, const Reporter& reporter, const std::string& private_dir,
              Fd lifeline) {
  // Its rank is not known yet, and the leader's need is a fair guess.
  reserve_descriptors(descriptors_needed(launch.spec, 0, launch.machine));
  LauncherResources resources{.reporter = reporter,
                              .private_dir = private_dir,
                              .signals = SignalInbox(std::move(lifeline))};
  const Verdict verdict = take_part(launch, resources);
  Ending ending{*verdict.outcome, verdict.plan.get()};
  record(launch, reporter, resources.health_address(), std::exchange(resources.logs, {}), ending);
  resources.console.finish(reporter.end(ending), [&resources] {
    const SignalInbox::News news = resources.signals.read();
    return resources.hurried || news.guardian_died ||
           std::ranges::any_of(news.signals, is_stop_request);
  });
  return ending.outcome.exit_code();
}

}  // namespace

void run_node(LaunchConfig& launch, const Reporter& reporter) {
  block_signals();
  const std::string private_dir = make_private_folder(launch.machine.environment);
  run_guarded(
      {.signals_on_stdin = launch.in_fanout,
       .stop_with_parent = launch.platform.stop_with_parent,
       .on_killed =
           [&](int status, const std::string& reason) {
             record_killing(launch, reporter, health_address_in(private_dir),
                            {.status = status, .reason = reason});
           },
       .clean_up = [&] { remove_private_folder(private_dir); }},
      [&](Fd lifeline) { return supervise(launch, reporter, private_dir, std::move(lifeline)); });
}

}  // namespace psrun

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

Verdict take_part(Launch& launch, Site& site) {
  const Time start = monotonic_now();
  Cause cause;
  try {
    if (launch.spec.cluster.node_count == 1) LogFolder::check_writable(launch.log_dir);
    check_descriptors(launch.spec, launch.spec.cluster.node_count == 1 ? 0 : -1, launch.machine,
                      raise_descriptor_limit());
    Channel channel(site.health_address(), kMaxReportBytes, kMaxDirectiveBytes);
    auto joined = join_job(launch, channel, site.signals);
    if (auto* identity = std::get_if<NodeIdentity>(&joined)) {
      Verdict verdict = run_event_loop(launch, site, channel, *identity);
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

void write_result(const Launch& launch, Site& site, Ending& ending) {
  try {
    if (!site.logs) {
      if (ending.outcome.cause && ending.outcome.cause->status == kExitUsage) return;
      site.logs.emplace(launch.log_dir, random_hex(16), random_hex(8), site.health_address());
    }
  } catch (const Error&) {
    // Either that is the cause that is being reported, or a greater one is.
    return;
  }
  ending.log_dir = site.logs->path();
  site.logs->claim({kResultFile});
  const std::string path = cat(ending.log_dir, "/", kResultFile);
  if (!write_file_atomically(path, site.reporter.result_json(ending))) {
    log::warning(system_error("write " + shell_quote(path)).what());
  }
}

int supervise(Launch& launch, const Reporter& reporter, const std::string& private_dir,
              Fd lifeline) {
  // Its rank is not known yet, and the leader's need is a fair guess.
  reserve_descriptors(descriptors_needed(launch.spec, 0, launch.machine));
  Site site{.reporter = reporter,
            .private_dir = private_dir,
            .signals = SignalInbox(std::move(lifeline))};
  const Verdict verdict = take_part(launch, site);
  Ending ending{*verdict.outcome, verdict.plan.get()};
  write_result(launch, site, ending);
  if (launch.platform.on_end)
    launch.platform.on_end(ending.outcome, reporter.plain_failure(ending));
  // The reader may be slow, and the next job must not have to wait for it.
  site.logs.reset();
  site.console.finish(reporter.end(ending), [&site] {
    const SignalInbox::News news = site.signals.read();
    return site.hurried || news.guardian_died || std::ranges::any_of(news.signals, is_stop_request);
  });
  return ending.outcome.exit_code();
}

}  // namespace

void run_node(Launch& launch, const Reporter& reporter) {
  block_signals();
  const std::string private_dir = make_private_folder(launch.machine.environment);
  run_guarded(
      {.signals_on_stdin = launch.in_fleet,
       .stop_with_parent = launch.platform.stop_with_parent,
       .clean_up = [&] { remove_private_folder(private_dir); }},
      [&](Fd lifeline) { return supervise(launch, reporter, private_dir, std::move(lifeline)); });
}

}  // namespace psrun

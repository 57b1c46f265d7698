#include "runtime/supervisor.hpp"

#include <malloc.h>

#include "logging/messages.hpp"
#include "orchestrator/protocol/wire.hpp"
#include "runtime/cluster/goodbye_file.hpp"
#include "runtime/cluster/joining.hpp"
#include "runtime/fanout/child_launcher.hpp"
#include "runtime/processes/warm_up.hpp"
#include "runtime/results/end_hook.hpp"
#include "runtime/results/result_store.hpp"
#include "spawner/guardian.hpp"
#include "spawner/reaper.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

Ending ending_before_joining(const LaunchConfig& launch, Cause cause, Time start) {
  sweep_descendants();
  cause.host = launch.machine.label();
  return {std::make_shared<Outcome>(
      Outcome{.job_id = launch.spec.job_id, .cause = cause, .elapsed = monotonic_now() - start})};
}

/// A node whose imports fail still joins, to tell the others.
std::optional<Cause> warm_up_or_note_trouble(LaunchConfig& launch, LauncherResources& resources,
                                             Standbys& standbys) {
  try {
    if (!launch.spec.preload.empty() && !launch.trouble)
      return warm_up(launch, resources.private_dir, standbys, resources.signals);
  } catch (const Error& error) {
    launch.trouble = error;
  }
  return std::nullopt;
}

Ending take_part(LaunchConfig& launch, LauncherResources& resources) {
  const JobSpec& spec = launch.spec;
  const Time start = monotonic_now();
  Cause cause;
  try {
    // Imports take seconds, so a bad log folder is reported before them.
    if (spec.cluster.alone() && !spec.preload.empty()) resources.recorder.check_folder();
    check_descriptors(spec, spec.cluster.position(spec.cluster.alone() ? 0 : -1), launch.machine,
                      raise_descriptor_limit());
    Standbys standbys(spec);
    if (auto stopped = warm_up_or_note_trouble(launch, resources, standbys))
      return ending_before_joining(launch, *stopped, start);
    Channel channel(resources.health_address(), kMaxReportBytes, kMaxDirectiveBytes);
    Resolver resolver(names_to_look_up(launch));
    Switchboard switchboard(launch, channel, resolver);
    auto joined = join_job(launch, channel, resolver, switchboard, resources.signals);
    if (auto* identity = std::get_if<NodeIdentity>(&joined)) {
      resources.runs_hook = identity->leads && !spec.cluster.elastic();
      Ending ending = run_event_loop(launch, resources, channel, switchboard, standbys, *identity);
      channel.close_for_exit();
      return ending;
    }
    cause = std::get<Cause>(joined);
  } catch (const Error& error) {
    cause = cause_of(error);
  } catch (const std::exception& error) {
    cause = cause_of(out_of_resources(cat("cannot go on: ", error.what())));
  }
  return ending_before_joining(launch, cause, start);
}

void tell_platform(const LaunchConfig& launch, const Ending& ending) {
  const Outcome& outcome = *ending.outcome;
  if (!outcome.cause || !launch.platform.on_failure) return;
  try_for(5s, [&launch, cause = *outcome.cause, block = failure_block(outcome, ending.plan.get())] {
    launch.platform.on_failure(cause, block);
  });
}

/// In the guardian, which knows nothing of the processes.
void record_killing(const LaunchConfig& launch, const std::string& private_dir,
                    const Error& error) {
  const bool said_goodbye =
      launch.spec.cluster.elastic() && send_kept_goodbye(private_dir, channel_keys(launch));
  const std::string address = health_address_in(private_dir);
  try_for(5s, [=, &launch] {
    std::optional<LogFolder> logs = LogFolder::left_by(launch.spec.output.log_dir, address);
    if (logs &&
        !writes_result(duty_after_killing(said_goodbye),
                       {[&] { return logs->is_last_out(); }, [&] { return logs->has_result(); }}))
      return;
    const Ending ending{std::make_shared<Outcome>(
        Outcome{logs ? logs->job_id() : launch.spec.job_id, cause_of(error)})};
    store_result(launch.spec, ending, logs ? &*logs : nullptr, address);
    tell_platform(launch, ending);
  });
}

std::string last_words(const LaunchConfig& launch, const Ending& ending) {
  if (!ending.outcome->cause) return log::shows_info() ? summary(launch.spec, ending) : "";
  return failure_block(*ending.outcome, ending.plan.get(), launch.console.colour_reports);
}

/// Output passes from thread to thread in chunks of up to 256 KiB. By default glibc would map a
/// heap for each thread, and give those pages back to the kernel after every few chunks.
void keep_one_heap() {
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 2 << 20);
}

int supervise(LaunchConfig& launch, const std::string& private_dir, Fd lifeline) {
  keep_one_heap();
  // Its rank is not known yet, and the leader's need is a fair guess.
  reserve_descriptors(
      descriptors_needed(launch.spec, launch.spec.cluster.position(0), launch.machine));
  LauncherResources resources{
      .private_dir = private_dir,
      .signals = SignalInbox(std::move(lifeline)),
      .console = Console({launch.spec.output.timestamps && !launch.in_fanout, launch.console.rows,
                          launch.in_fanout}),
      .recorder = Recorder(launch, health_address_in(private_dir)),
      .runs_hook = launch.spec.cluster.alone(),
      .result = duty_of_outsider(launch.spec)};
  Ending ending = take_part(launch, resources);
  ending.log_dir = resources.recorder.close(ending, resources.result);
  tell_platform(launch, ending);
  if (resources.runs_hook && !launch.spec.on_end.empty() && !resources.abandoned)
    run_end_hook(launch, resources, ending);
  resources.console.finish(cat(launch.in_fanout ? kReportMark : "", last_words(launch, ending)),
                           [&resources] {
                             using enum Console::Patience;
                             const SignalInbox::News news = resources.signals.read();
                             if (resources.hurried || news.guardian_died ||
                                 std::ranges::any_of(news.signals, is_stop_request))
                               return kOver;
                             return news.reader_is_alive ? kRenewed : kAsUsual;
                           });
  return ending.outcome->exit_code();
}

}  // namespace

void run_node(LaunchConfig& launch) {
  block_signals();
  const std::string private_dir = make_private_folder(launch.machine.environment);
  run_guarded({.signals_on_stdin = launch.in_fanout,
               .stop_with_parent = launch.platform.stop_with_parent,
               .job_survives = launch.spec.cluster.elastic(),
               .on_killed = [&](const Error& error) { record_killing(launch, private_dir, error); },
               .clean_up = [&] { remove_private_folder(private_dir); }},
              [&](Fd lifeline) { return supervise(launch, private_dir, std::move(lifeline)); });
}

}  // namespace psrun

#pragma once

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "logging/console.hpp"
#include "logging/event_log.hpp"
#include "report/report.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/private_folder.hpp"
#include "spawner/signals.hpp"

namespace psrun {

/// What exists before the event loop starts, and is still needed after it.
struct LauncherResources {
  std::string private_dir;
  SignalInbox signals;
  Console console;
  LogWriter writer;
  std::shared_ptr<LogFolder> logs;  ///< Only the writer's thread may call more than path().
  bool hurried = false;             ///< The user has killed psrun, or has asked twice.
  std::optional<EventLog> events;
  std::optional<Resolver> resolver;
  bool leads = false;          ///< At the end.
  bool abandoned = false;      ///< The user has killed psrun.
  bool job_may_go_on = false;  ///< Without this node.
  int stop_requests = 0;

  std::string health_address() const { return health_address_in(private_dir); }

  /// Waits for work in the log folder. Throws Error, also if the folder does not answer.
  void in_log_folder(const std::string& path, std::function<void()> work) {
    if (writer.run(std::move(work))) return;
    throw Error(kExitCannotGoOn, cat("the log folder ", shell_quote(path),
                                     " does not answer; choose another with --log_dir"));
  }
};

/// Turns system calls into events and actions into system calls, until the Launcher has finished.
Ending run_event_loop(const LaunchConfig& launch, LauncherResources& resources, Channel& channel,
                      const NodeIdentity& identity);

}  // namespace psrun

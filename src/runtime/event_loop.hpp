#pragma once

#include "health/channel.hpp"
#include "health/resolver.hpp"
#include "logging/console.hpp"
#include "runtime/private_folder.hpp"
#include "runtime/recorder.hpp"
#include "spawner/signals.hpp"

namespace psrun {

/// What exists before the event loop starts, and is still needed after it.
struct LauncherResources {
  std::string private_dir;
  SignalInbox signals;
  Console console;
  Recorder recorder;
  std::optional<Resolver> resolver;

  // How the loop ended.
  bool leads = false;
  bool job_may_go_on = false;  ///< Without this node.
  bool abandoned = false;      ///< The user has killed psrun.
  bool hurried = false;        ///< That, or the user has asked twice.
  int stop_requests = 0;

  std::string health_address() const { return health_address_in(private_dir); }
};

/// Turns system calls into events and actions into system calls, until the Launcher has finished.
Ending run_event_loop(const LaunchConfig& launch, LauncherResources& resources, Channel& channel,
                      const NodeIdentity& identity);

}  // namespace psrun

#pragma once

#include "health/channel.hpp"
#include "logging/console.hpp"
#include "runtime/cluster/switchboard.hpp"
#include "runtime/private_folder.hpp"
#include "runtime/processes/standbys.hpp"
#include "runtime/results/recorder.hpp"
#include "spawner/signals.hpp"

namespace psrun {

/// What exists before the event loop starts, and is still needed after it.
struct LauncherResources {
  std::string private_dir;
  SignalInbox signals;
  Console console;
  Recorder recorder;

  // How the loop ended.
  bool runs_hook = false;
  ResultDuty result = ResultDuty::kAlways;
  bool abandoned = false;  ///< The user has killed psrun.
  bool hurried = false;    ///< That, or the user has asked twice.
  int stop_requests = 0;

  std::string health_address() const { return health_address_in(private_dir); }
};

/// Turns system calls into events and actions into system calls, until the Launcher has finished.
Ending run_event_loop(LaunchConfig& launch, LauncherResources& resources, Channel& channel,
                      Switchboard& switchboard, Standbys& standbys, const NodeIdentity& identity);

}  // namespace psrun

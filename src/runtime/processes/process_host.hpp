#pragma once

#include <map>
#include <set>

#include "orchestrator/events.hpp"
#include "runtime/processes/connection_watch.hpp"
#include "runtime/processes/process_streams.hpp"
#include "runtime/processes/sidecar.hpp"
#include "runtime/processes/start_recipes.hpp"

namespace psrun {

/// The real processes behind a ProcessSet: it starts, signals and reaps them.
class ProcessHost {
 public:
  ProcessHost(const LaunchConfig& launch, Poller& poller, LogWriter& writer, Console& console,
              Standbys& standbys, Deliver deliver);

  /// Begins an attempt. The context's plan must outlive it.
  void prepare(AttemptContext context, const std::string& server_key);

  /// The attempt may have been resized in place.
  void follow(const Plan& plan);

  void spawn(const action::Spawn& request);
  void signal(const action::Signal& request);
  void disconnect(const action::Disconnect& request);
  void reply(const action::BootstrapReply& reply);
  void probe(const action::ProbeListeners& request);
  void reap();
  event::Swept sweep();
  event::Measured measure(const action::Measure& request);
  event::Examined examine();
  ProcessStreams& streams() { return streams_; }

  /// Does what is due of its own housekeeping, and says when to call it again.
  Time attend();

  /// 0 once it has been reaped.
  pid_t pid_of(ProcessId process) const;

 private:
  struct Child {
    pid_t pid = 0;
    bool reaped = false;
    bool told_to_end = false;
    std::set<pid_t> terminated;
    std::set<pid_t> wrappers;
    std::vector<pid_t> main;  ///< Of those, until they have ended.
  };

  pid_t start(const PlannedProcess& process, int restart_count);
  Time watch_ending_groups();
  bool killed_for_memory(const ExitStatus& exit);

  const LaunchConfig& launch_;
  Poller& poller_;
  Standbys& standbys_;
  Deliver deliver_;
  ConnectionWatch connections_;
  ProcessStreams streams_;
  std::optional<AttemptContext> context_;
  std::optional<StartRecipes> recipes_;
  int plan_version_ = 0;  ///< That of the recipes.
  std::optional<Sidecar> sidecar_;
  std::map<ProcessId, Child> children_;
  std::unordered_map<pid_t, ProcessId> running_;
  std::set<ProcessId> lingering_;
  Time group_check_at_ = kNever;
  std::int64_t memory_kills_seen_ = 0;
};

}  // namespace psrun

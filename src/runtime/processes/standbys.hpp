#pragma once

#include <map>
#include <optional>

#include "planner/job_spec.hpp"
#include "spawner/spawn.hpp"

namespace psrun {

/// Pythons that have imported the modules of --preload, and wait to become a process of the job.
///
/// A standby runs the very command of the process that it will become, and src/sidecars/standby
/// holds it up before its script. It says over a socket whether its imports have
/// worked. Its turn comes with one message, which has its descriptors and the variables that
/// have changed. Nothing is forked, because threads and GPUs do not survive that.
class Standbys {
 public:
  /// Which process of this node a standby is for, whatever its rank in the job will be.
  struct Slot {
    std::string name;
    Strings modules;  ///< None: it gets no standby.
  };

  explicit Standbys(const JobSpec& spec)
      : may_restart_(spec.recovery.max_restarts > 0 || spec.cluster.elastic()) {}
  Standbys(const Standbys&) = delete;
  ~Standbys();

  /// Starts the slot's standby at once. Throws Error.
  void add(const Slot& slot, const SpawnRequest& request);
  /// Waits a moment for the imports, and says whether all are done. Throws Error if one failed.
  bool await_imports();

  /// As psrun::spawn, but the slot's standby becomes the process if it can.
  pid_t spawn(const Slot& slot, SpawnRequest request);

  /// Starts those that are due, and says when to call it again.
  Time attend();
  void reaped(pid_t pid);
  std::vector<pid_t> pids() const;

 private:
  struct Standby {
    Strings modules;
    Strings command;
    Strings environment;  ///< Sorted.
    std::vector<int> cores;
    Time start_at = kNever;
    pid_t pid = 0;
    Fd socket;
    bool has_imported = false;
  };

  static Standby standby_for(const Slot& slot, const SpawnRequest& request);
  static void start(Standby& standby);
  static bool hand_over(const Standby& standby, const Standby& wanted, const SpawnRequest& request);

  const bool may_restart_;
  std::map<std::string, Standby> standbys_;
};

}  // namespace psrun

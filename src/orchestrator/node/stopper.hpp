#pragma once

#include "orchestrator/node/local_process.hpp"

namespace psrun {

/// Ends a node's processes: SIGTERM to the main process, then to its helpers, SIGKILL once the
/// grace is over, and at last it gives up on whatever outlives that too.
class Stopper {
 public:
  enum class Who : std::uint8_t { kTrainers, kEveryone };

  Stopper(const JobSpec& spec, LocalProcesses& processes, Actions& out)
      : spec_(spec), processes_(processes), out_(out) {}

  /// With `success`, a bad exit still fails the job. If it is `requested`, by the user or a notice,
  /// the processes are expected to save.
  void stop(Time now, Who who, Duration grace, bool success, bool requested = false);
  void kill_all(Time now);
  void kill(Time now, LocalProcess& process);

  void main_ended(LocalProcess& process);
  void exited(const LocalProcess& process, const event::Exited& event);

  /// Gives the failure of a process that was killed while it seemed to be saving.
  static std::optional<Cause> measured(LocalProcess& process, const event::Usage& usage);

  /// Takes the next step with this process, if one is due.
  void advance(Time now, LocalProcess& process);

  /// A restart waits for them, and freeing much pinned memory takes half a minute.
  void be_patient_with_the_killed(bool patient) { patient_ = patient; }

  bool has_begun() const { return has_begun_; }
  /// Null if there is none.
  const LocalProcess* unkillable() const { return unkillable_; }

 private:
  void terminate(Time now, LocalProcess& process, Duration grace);

  const JobSpec& spec_;
  LocalProcesses& processes_;
  Actions& out_;
  bool has_begun_ = false;
  bool patient_ = false;
  const LocalProcess* unkillable_ = nullptr;
};

}  // namespace psrun

#pragma once

#include <csignal>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/exit_status.hpp"
#include "orchestrator/reasons.hpp"
#include "planner/plan.hpp"

namespace psrun {

constexpr ProcessId kNoProcess = -1;

/// What the kernel says of a process's connections to the rest of the job.
enum class CloseOrder : std::uint8_t {
  kNoSign,
  kLostPeer,     ///< A peer closed first.
  kPartlyLost,   ///< On some connections, while it was first on others: the middle of a chain.
  kClosed,       ///< It closed, and the order is not known.
  kPartlyFirst,  ///< Or probably first.
  kClosedFirst,
};

/// What a failed process says of its failure.
enum class Words : std::uint8_t {
  kNone,
  kOwnError,
  kLostConnection,  ///< To a peer, or perhaps only to a file or an outside service.
  kLostPeer,        ///< In words that only the end of another process of the job brings out.
  kTimedOut,        ///< It waited in vain for a peer to come to a collective.
};

/// A reason to end the job, with all that a report needs to show.
struct Cause {
  enum class Kind : std::uint8_t {
    kFailure,
    kVictim,    ///< A failure that looks like the echo of another.
    kDeserter,  ///< A rank that exited 0 without finalising.
    kHang,
    kNodeLost,
    kTrouble,  ///< psrun itself cannot go on.
    kTimeLimit,
    kStopRequest,
    kResize,  ///< Nothing has failed: a node leaves after a notice, or others have come.
  };

  Kind kind = Kind::kTrouble;
  int status = kExitCannotGoOn;  ///< What psrun exits with.
  Reason reason;
  std::string host;

  ProcessId process = kNoProcess;
  int life = 0;  ///< How often the process had been restarted alone.
  std::string name;
  int pid = 0;
  std::optional<ExitStatus> exit;
  Strings command;  ///< Only ever shown.
  std::string log;
  Strings tail;
  CloseOrder close_order = CloseOrder::kNoSign;
  Words words = Words::kNone;
  bool spoke_first = false;  ///< Its last output came before any peer hung up on it.
  Strings candidates;        ///< With this one, if they cannot be told apart.
  Strings left_early;        ///< Those whose exit with status 0 it may have failed on.
  Strings victims;           ///< Those that failed on losing it, or another victim.
  std::string note;          ///< What the program left for its platform.
};

inline Cause cause_of(const Error& error) {
  return {.status = error.status(), .reason = reason::Trouble{error.what()}};
}

/// What a process was doing when the job hung.
struct Finding {
  Cause cause;
  std::string state;       ///< The kernel's letter: R, S, D, T.
  std::string wait_point;  ///< The kernel function it sleeps in.
  Strings stack;           ///< Python's, innermost call first.
  Duration silent{};
  bool serves = false;

  bool frozen() const { return state == "T" || state == "t"; }
  bool stuck_on_disk() const { return std::holds_alternative<reason::StuckOnDisk>(cause.reason); }
};

struct ProcessRecord {
  ProcessId process = kNoProcess;
  int pid = 0;  ///< 0: it never started.
  std::optional<ExitStatus> exit;
  bool stopped_by_psrun = false;
  bool victim = false;
  std::string last_words;  ///< Its error line, by which identical failures are folded.
  int restarts = 0;
  Duration elapsed{};
  Duration cpu{};
  std::int64_t max_rss_bytes = 0;
  bool tolerated = false;

  /// A process that was already failing when psrun signalled it still shows its own status.
  bool failed_by_itself() const {
    if (!exit || exit->ok()) return false;
    const int signal = exit->shell_status() - kExitSignalBase;
    return !stopped_by_psrun || (signal != SIGTERM && signal != SIGKILL);
  }
  bool failed_like(const ProcessRecord& other) const {
    return exit == other.exit && last_words == other.last_words && !other.stopped_by_psrun;
  }
};

struct AttemptRecord {
  int nodes = 0;
  Duration elapsed{};
  std::shared_ptr<const Cause> cause;  ///< None: it succeeded.
  int resizes = 0;                     ///< In place.
};

using History = std::vector<AttemptRecord>;

/// One line of events.jsonl.
struct Milestone {
  enum class Kind : std::uint8_t {
    kNodeJoined,
    kNodeLeft,
    kNodeLost,
    kNodeSetAside,
    kResized,
    kLeaderChanged,
    kProcessStarted,
    kProcessExited,
    kProcessTolerated,
    kProcessRestarting,
    kAttemptEnded,
  };

  Kind kind = Kind::kNodeJoined;
  int attempt = 0;
  std::string host;
  std::string process;
  int pid = 0;
  std::optional<ExitStatus> exit;
  bool stopped_by_psrun = false;
  std::shared_ptr<const Cause> cause;
  Duration ago{};  ///< It may wait for a heartbeat to carry it, and clocks are never compared.
  int nodes = 0;   ///< After a resize, and before it. One in place has a cause.
  int previous_nodes = 0;
};

struct Outcome {
  std::string job_id;
  std::optional<Cause> cause;  ///< None: the job succeeded.
  int attempts = 1;
  Duration elapsed{};
  std::vector<ProcessRecord> records;  ///< A lost node's are missing.
  std::vector<Finding> stuck;
  History history;  ///< Of those that began.

  int exit_code() const { return cause ? cause->status : 0; }
};

}  // namespace psrun

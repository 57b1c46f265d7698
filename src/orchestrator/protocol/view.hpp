#pragma once

// The view says who takes part in the running attempt, and which servers hold the rows. The leader
// keeps it, and every node puts it in a file for its processes. It exists once a trainer has
// declared that it survives a resize, or if the built-in servers copy or move their rows.

#include "orchestrator/outcome.hpp"

namespace psrun {

/// A trainer or a server, in its present life.
struct Member {
  enum class Stage : std::uint8_t {
    kStarting,
    kSurvives,  ///< It has called membership().
    kFinished,
    kFailed,   ///< Or was stopped. A new life may follow.
    kExcused,  ///< The job goes on without it.
  };

  ProcessId process = kNoProcess;
  int restart_count = 0;
  Stage stage = Stage::kStarting;
  bool in_group = false;  ///< The other trainers may wait for it. A latecomer says so when ready.
  bool leaves = false;    ///< Its node does.

  bool has_ended() const { return stage >= Stage::kFinished; }
  bool operator==(const Member&) const = default;
};

/// A share of every table's rows, which is copied and moved as a whole.
struct Slot {
  /// The servers that have every acknowledged update. The first is the primary.
  std::vector<ProcessId> holders;
  std::vector<ProcessId> wanted;   ///< What the holders are to become.
  int term = 0;                    ///< Goes up with each new primary.
  ProcessId joining = kNoProcess;  ///< The server to which the primary sends a copy.
  int join = 0;                    ///< Numbers those copies.

  bool operator==(const Slot&) const = default;
};

/// A primary's word that the joining server has the slot, and gets every update from now on.
struct Copied {
  int slot = 0;
  int join = 0;

  bool operator==(const Copied&) const = default;
};

struct View {
  int version = 0;
  int epoch = 0;    ///< Goes up when a trainer comes, goes or is replaced.
  int resizes = 0;  ///< In place, during this attempt.
  int nodes = 0;    ///< Those that stay.
  std::shared_ptr<const Cause> last_resize;
  bool survives = false;  ///< A resize need not end the attempt.
  bool is_short = false;  ///< Of nodes, so that training should wait.
  bool is_ending = false;
  std::vector<Member> trainers;  ///< The oldest first.
  std::vector<Member> servers;
  std::vector<Slot> slots;

  bool outlives_its_nodes() const { return survives && !is_ending; }
};

}  // namespace psrun

#pragma once

// Why a job or an attempt ends, as facts. report/wording.cpp has the words for them.
// A field named `on` holds a node's name, or nothing if the job has only one.

#include <variant>

#include "base/text.hpp"
#include "base/time.hpp"

namespace psrun {

/// The nodes that a job still waits for. Both lists are cut short.
struct MissingNodes {
  int count = 0;
  int of = 0;
  Strings names;  ///< Empty if they are not known.
  Strings here;

  bool operator==(const MissingNodes&) const = default;
};

namespace reason {

// clang-format off
// Of a process.
struct NotStarted { std::string error; };
struct Failed { std::optional<std::string> complaint; bool while_stopping = false; bool out_of_memory = false;
                bool is_final = false; bool can_be_replaced = false; };
struct Aborted { std::string call; int code = 0; };
struct Deserted { std::string missing_call; };
struct NotReady { Duration limit{}; bool serves = false; };
struct Stalled { Duration limit{}; Duration silent{}; bool beats = false; };
struct Frozen {};
struct StillExiting { Duration settle{}; };
struct Absent { std::string waiter; std::string error; };
struct StuckOnDisk { std::string operation; Duration lasted{}; };
struct CutShort { Duration grace{}; };
struct NotTakenUp { std::optional<Duration> limit; };  // Of a resize. Without a limit, it has failed first.

// Of the job.
struct Trouble { std::string error; std::string on; };
struct Stopped { std::string source; std::string on; };
struct Killed {};
struct Bug { std::string broken_rule; };
struct NoTrainer {};
struct NoSuchProcess { std::string name; };
struct TimedOut { Duration limit{}; MissingNodes missing; Strings still_running; };
struct Unresolved { Duration limit{}; Strings names; };
struct NotJoined { Duration limit{}; MissingNodes missing; int port = 0; bool again = false; };
struct NoAnswer { Duration limit{}; std::string leader; bool job_limit = false; std::string home_secret; };
struct NodeLost { std::optional<Duration> silence; };  // Without silence, its connection closed.
struct LeaderHeldUp { Duration lasted{}; };
struct Unkillable { int pid = 0; };
struct LeaderLost { std::string leader; std::optional<Duration> silence; bool replaced = false;
                    Strings unheard;                     // If this node was the leader.
                    std::optional<Duration> waited; };   // In vain, for the next.
struct LedElsewhere { std::string leader; };

// Of an attempt that gives way to one with other nodes.
struct NodeLeaving { std::string source; };
struct NodesArrived { Strings names; int count = 0; };

// Of a node that the leader turns away.
struct OtherProtocol { int on_leader = 0; int on_node = 0; bool said_by_leader = false; };
struct Disagreement { std::string node, setting, on_leader, on_node; };
struct OtherProgram { std::string node, what, on_leader, on_node; };
struct NoSuchRank { std::string node; int rank = 0; };
struct RankTaken { std::string node; int rank = 0; std::string holder; };
struct TooMany { std::string node; int size = 0; };
struct Stranger {};
struct Unlisted { std::string address; };

using Reason = std::variant<Trouble, NotStarted, Failed, Aborted, Deserted, NotReady, Stalled, Frozen, CutShort,
                            Stopped, Killed, NoTrainer, NoSuchProcess, TimedOut, Unresolved, NotJoined, NoAnswer,
                            NodeLost, LeaderHeldUp, Unkillable, LeaderLost, OtherProtocol, Disagreement,
                            OtherProgram, NoSuchRank, RankTaken, TooMany, Stranger, NodeLeaving, NodesArrived,
                            LedElsewhere, StuckOnDisk, Unlisted, Bug, StillExiting, Absent, NotTakenUp>;
// clang-format on

}  // namespace reason

using reason::Reason;

}  // namespace psrun

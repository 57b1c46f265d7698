#pragma once

// What a node has to tell its user on the way. report/wording.cpp has the words.

#include "orchestrator/outcome.hpp"

namespace psrun {
namespace job_event {

// clang-format off
struct Waiting { std::optional<MissingNodes> missing; };  // None: for the leader.
struct KeysRefused {};
struct ProgramDiffers { reason::OtherProgram difference; };
struct CutOff { Cause cause; };
struct StopBegun { std::string source; };
struct WorkDone { Strings stopping; };
struct ServersLeft { Strings names; };
struct ProcessPaused { std::string name; int pid; int signal; };
struct GraceOver { std::string name; };
struct FailedToStop { std::string name; ExitStatus exit; std::string error; };
struct SlowToDie { std::string name; int pid; Duration limit; };
struct Unkillable { std::string name; int pid; };
struct JobRestart { Cause cause; int restart; };
struct ProcessRestart { Cause cause; int restart; };
struct Tolerated { Cause cause; };
struct HeldBack { std::string role; std::string by; };
struct AtBreakpoint { std::string name; };
struct Resizing { Cause cause; };
struct Resized { int nodes; int previous_nodes; };
struct ResizedInPlace { Cause cause; int nodes; };
struct LastCall { int nodes; };
struct NodeCannotRun { Cause cause; };
struct RoleWarns { std::string name; std::string text; };
struct NewLeader { std::string endpoint; };  // Empty: this node.
struct JobExists {};
struct Spare {};
struct TurnedAway { std::string address; };
struct SetAside { std::string node; };

using JobEvent = std::variant<Waiting, KeysRefused, CutOff, StopBegun, WorkDone, ServersLeft,
                              ProcessPaused, GraceOver, Unkillable, JobRestart, ProcessRestart,
                              ProgramDiffers, Tolerated, HeldBack, AtBreakpoint, Resizing, Resized,
                              LastCall, NodeCannotRun, Spare, SetAside, RoleWarns, NewLeader,
                              JobExists, TurnedAway, FailedToStop, SlowToDie, ResizedInPlace>;
// clang-format on

}  // namespace job_event

using job_event::JobEvent;

}  // namespace psrun

#pragma once

// What happens to a Node, and what it asks the runtime to do. The answer to an action is delivered
// before any other event, except for Inspected.

#include <variant>

#include "orchestrator/messages.hpp"

namespace psrun {

/// The time given by next_deadline() has come.
struct Tick {};

namespace event {

struct Heard {
  Directive directive;
};
/// The connection to the leader closed. It may be dead, or may be back in a moment.
struct LinkDropped {};
/// Something listens on the leader's port, but not with this job's keys.
struct KeysRefused {};
struct PortsClaimed {
  Offer offer;
};
struct Started {
  ProcessId process;
  int pid;
};
struct StartFailed {
  ProcessId process;
  int status;
  std::string reason;
};
struct Exited {
  ProcessId process;
  ExitStatus exit;
  std::string output;  ///< The end of it.
  bool group_remains = false;
  bool out_of_memory = false;
  Duration cpu{};
  std::int64_t max_rss_bytes = 0;
};
/// The last child that outlived the process has ended.
struct GroupEnded {
  ProcessId process;
};
/// A signal has stopped the process.
struct Paused {
  ProcessId process;
  int signal;
};
struct Printed {
  ProcessId process;
};
struct Spoke {
  enum class Word : std::uint8_t { kReady, kBeat, kProgress, kFail };
  ProcessId process;
  Word word;
  Progress progress;
  std::string reason;
  std::string output;  ///< The end of it, with kFail.
};
struct PmiRequest {
  ProcessId process;
  std::string line;
  std::string output;  ///< The end of it, for an abort.
};
struct Observation {
  ProcessId process;
  std::string state;
  std::string wait_point;
  std::string output;
  std::string stack_dump;
};
struct Inspected {
  std::vector<Observation> observations;
};
struct Swept {};
struct StopRequested {
  int signal;
  std::string source;  ///< "SIGINT", "psctl stop".
};
/// Ctrl-Z, or the `fg` after it.
struct Suspended {
  bool suspended;
};
/// The process that the user started was killed.
struct Abandoned {};
struct Trouble {
  int status;
  std::string reason;
};

}  // namespace event

using NodeEvent =
    std::variant<Tick, event::Heard, event::LinkDropped, event::KeysRefused, event::PortsClaimed,
                 event::Started, event::StartFailed, event::Exited, event::GroupEnded,
                 event::Paused, event::Printed, event::Spoke, event::PmiRequest, event::Inspected,
                 event::Swept, event::StopRequested, event::Suspended, event::Abandoned,
                 event::Trouble>;

namespace action {

struct Send {
  Report report;
};
/// Try a fresh connection beside the silent one, whose retransmissions have backed off.
struct Redial {};
/// The leader has taken this node in. Answered only by Trouble.
struct OpenLogs {
  NodeId leader;
  std::string job_id;
};
/// Answered by PortsClaimed or Trouble.
struct ClaimPorts {
  int rank;
};
/// An attempt begins. Answered only by Trouble.
struct Prepare {
  std::shared_ptr<const Plan> plan;
  int rank;
  int attempt;
};
/// Answered by Started or StartFailed.
struct Spawn {
  ProcessId process;
  int restart_count;
};
/// To the process and all of its group.
struct Signal {
  ProcessId process;
  int signal;
};
/// Answered by Spoke for each that listens on its port.
struct ProbeListeners {
  std::vector<ProcessId> processes;
};
/// Look at all `processes`. Take the Python stacks of the `suspects` and of stopped ones, which
/// ends them. Answered by Inspected.
struct Inspect {
  std::vector<ProcessId> processes;
  std::vector<ProcessId> suspects;
};
struct PmiReply {
  ProcessId process;
  std::string line;
};
/// Kill whatever has escaped its process group. Answered by Swept.
struct Sweep {};
struct Notice {
  bool warning;
  std::string text;
};
/// A failure that the job will recover from.
struct ShowRestart {
  Cause cause;
  std::string what_next;
};
struct Finish {
  std::shared_ptr<const Outcome> outcome;
  bool agreed;  ///< The coordinator's verdict, and not only this node's view.
};

}  // namespace action

using NodeAction = std::variant<action::Send, action::Redial, action::OpenLogs, action::ClaimPorts,
                                action::Prepare, action::Spawn, action::Signal,
                                action::ProbeListeners, action::Inspect, action::PmiReply,
                                action::Sweep, action::Notice, action::ShowRestart, action::Finish>;
using NodeActions = std::vector<NodeAction>;

}  // namespace psrun

#pragma once

// What happens to a Launcher, and what it asks the runtime to do. The answer to an action is
// delivered before any other event, except for Inspected and SidecarReady.

#include <variant>

#include "orchestrator/job_events.hpp"
#include "orchestrator/protocol/messages.hpp"
#include "orchestrator/result_duty.hpp"

namespace psrun {

/// The end of a process's output, cut where it paused for a moment. The newest piece comes last.
using Bursts = Strings;

/// When one of a process's connections ended, and how. Those that were seen together have one time.
struct Closure {
  Time at;
  CloseOrder how;
  bool seen_at_once = false;  ///< Otherwise it may have ended well before.
};

namespace event {

/// The time given by next_deadline() has come.
struct Tick {};
struct Reported {
  Route route;
  Report report;
  std::string peer;  ///< The address that it really came from. Empty: from this process.
};
/// A follower's connection closed. It may be dead, or may be back in a moment.
struct RouteDropped {
  Route route;
};
/// On its way through the leader.
struct RelayPassing {
  Route route;
  Relay relay;
};
struct Relayed {
  Relay relay;
};
struct Asked {
  Route route;
  Question question;
};
struct RoleSent {
  Route route;
  RoleMessage message;
};
struct Heard {
  Directive directive;
};
struct ElectionHeard {
  Route route;  ///< Empty if it is an answer.
  ElectionMessage message;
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
  Bursts output;
  bool group_remains = false;
  bool filter_remains = false;  ///< Its output may still be on its way, as through `tee`.
  bool out_of_memory = false;
  Duration cpu{};
  std::int64_t max_rss_bytes = 0;
};
/// The last child that outlived the process has ended.
struct GroupEnded {
  ProcessId process;
};
/// Those that got Signal::To::kMain have ended, and others of the group remain.
struct MainEnded {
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
/// Under --debug, one of these has changed.
struct Debugged {
  ProcessId process;
  bool at_breakpoint;
  bool attached;
};
/// The process listens on its port.
struct Listening {
  ProcessId process;
};
/// The framework's sidecar is up, or the ranks must do without.
struct SidecarReady {};
struct BootstrapRequest {
  ProcessId process;
  std::string line;
};
struct OutputRead {
  ProcessId process;
  Bursts output;
};
struct Sighting {
  ProcessId process;
  bool exiting = false;
  Time connected_at{};  ///< When it last made a lasting connection.
  std::vector<Closure> closures;
  bool connected = false;
  Time printed_at{};
};
struct Examined {
  std::vector<Sighting> sightings;
};
/// Of a process and its descendants.
struct Usage {
  ProcessId process;
  std::int64_t cpu_nanoseconds = 0;
  std::int64_t bytes_written = 0;
  bool ignores_sigterm = false;
};
struct Measured {
  std::vector<Usage> usages;
};
struct Observation {
  ProcessId process;
  std::string state;
  std::string wait_point;
  Bursts output;
  std::string stack_dump;
};
struct Inspected {
  std::vector<Observation> observations;
};
struct Swept {
  std::vector<int> survivors;  ///< Pids that outlive SIGKILL.
};
struct StopRequested {
  int signal;
  std::string source;    ///< "SIGINT", "psctl stop".
  bool for_job = false;  ///< In an elastic job: it is no notice to this node alone.
};
/// SIGUSR1 or SIGUSR2.
struct UserSignal {
  int signal;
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

using Event =
    std::variant<Tick, Reported, RouteDropped, RelayPassing, Relayed, Asked, RoleSent, Heard,
                 LinkDropped, KeysRefused, PortsClaimed, Started, StartFailed, Exited, GroupEnded,
                 MainEnded, Examined, Measured, UserSignal, Paused, Printed, Listening,
                 SidecarReady, BootstrapRequest, OutputRead, Inspected, Swept, StopRequested,
                 Suspended, Abandoned, Trouble, Debugged, ElectionHeard>;

}  // namespace event

namespace action {

struct SendToLeader {
  std::variant<Report, Relay> message;
};
struct SendToNode {
  Route route;
  std::variant<Directive, Relay, ElectionMessage> message;
};
struct SendToRole {
  Route route;
  std::string bytes;
};
/// Look up what the question asks for. Answered by Relayed.
struct Answer {
  Relay relay;
};
/// Try a fresh connection beside the silent one, whose retransmissions have backed off.
struct Redial {};
/// To another node's port.
struct Call {
  std::string endpoint;
  ElectionMessage message;
};
/// From now on, SendToLeader goes there.
struct Follow {
  std::string endpoint;
};
/// From now on, SendToLeader comes back to this node.
struct Lead {
  std::vector<Milestone> unheard;  ///< This node's, which the last leader may not have recorded.
};
/// For the guardian to send, if the supervisor is killed. It replaces the last one.
struct KeepGoodbye {
  Strings endpoints;
  ElectionMessage goodbye;
};
/// The leader has taken this node in. Answered only by Trouble.
struct OpenLogs {
  NodeId run;
  std::string job_id;
};
/// Answered by PortsClaimed or Trouble.
struct ClaimPorts {
  NodePosition position;
};
/// An attempt begins. Answered by Trouble, or by SidecarReady if the framework has a sidecar.
struct Prepare {
  std::shared_ptr<const Plan> plan;
  int rank;
  int attempt;
  std::string name;
  NodeId run;
  std::string server_key;
};
/// For this node's trainers and servers to read. Answered only by Trouble.
struct WriteDepartures {
  /// The leader's news is shared, not copied. A node writes the part that it lacks.
  std::vector<Departure> lines(const Plan& plan) const {
    std::vector<Departure> lacking(news->latest.begin() + first, news->latest.end());
    std::erase_if(lacking, [&](const Departure& line) {
      return !plan.has(line.process) || plan.processes[line.process].node == written_node;
    });
    return lacking;
  }

  std::shared_ptr<const DepartureNews> news;
  int first = 0;
  int written_node = -1;  ///< It has written the ends of its own processes.
};
/// For this node's trainers and servers to read. Answered only by Trouble.
struct WriteView {
  std::shared_ptr<const View> view;
  std::shared_ptr<const Plan> plan;  ///< The latest. Processes that start from now on go by it.
  int rank;
};
/// Answered by Started or StartFailed.
struct Spawn {
  ProcessId process;
  int restart_count;
};
struct Signal {
  enum class To : std::uint8_t {
    kGroup,
    kProgram,  ///< What does the work, behind any wrappers.
    kTakers,   ///< Of that and those wrappers, the ones that handle the signal. If none does, that.
    kMain,     ///< That, and the wrappers that are shells.
    kHelpers,  ///< Those of the group that have not had it yet, but for filters of its output.
    kRest,     ///< With the filters.
  };
  ProcessId process;
  int signal;
  To to = To::kGroup;
};
/// Who is exiting, and whose connections have closed. Answered by Examined.
struct Examine {};
/// Answered by Measured.
struct Measure {
  std::vector<ProcessId> processes;
};
/// Answered by OutputRead.
struct ReadOutput {
  ProcessId process;
};
/// Answered by Listening for each that does.
struct ProbeListeners {
  std::vector<ProcessId> processes;
};
/// Look at all `processes`. Take the Python stacks of the `suspects` and of stopped ones, which
/// ends them. Answered by Inspected.
struct Inspect {
  std::vector<ProcessId> processes;
  std::vector<ProcessId> suspects;
};
struct BootstrapReply {
  ProcessId process;
  std::string line;
  bool to_sidecar = false;
};
/// End the processes' connections to a host that has fallen silent.
struct Disconnect {
  std::string address;
};
/// Kill whatever has escaped its process group. Answered by Swept.
struct Sweep {};
struct Finish {
  std::shared_ptr<const Outcome> outcome;
  bool agreed;  ///< The coordinator's verdict, and not only this node's view.
  bool runs_hook = false;
  ResultDuty result = ResultDuty::kAlways;
};

using Action =
    std::variant<SendToLeader, SendToNode, SendToRole, Answer, Redial, OpenLogs, ClaimPorts,
                 Prepare, Spawn, Signal, ReadOutput, Examine, Measure, ProbeListeners, Inspect,
                 BootstrapReply, Sweep, JobEvent, Milestone, Finish, Call, Follow, Lead,
                 KeepGoodbye, WriteDepartures, Disconnect, WriteView>;

}  // namespace action

using action::Action;
using event::Event;
using Actions = std::vector<Action>;

}  // namespace psrun

#pragma once

// What nodes and the coordinator tell each other. A message carries its sender's whole state and is
// repeated with every heartbeat, so loss and duplication are harmless. Bulky parts are left out
// once the other side has shown that it has them.

#include <algorithm>
#include <utility>

#include "orchestrator/protocol/election_messages.hpp"

namespace psrun {

constexpr int kProtocolVersion = 6;

/// How long a dropped connection may stay down before the peer counts as killed.
constexpr Duration kReconnectWait = 2s;

/// How long a job that failed before it began waits for nodes that have yet to hear why.
constexpr Duration kLatecomerWait = 2s;

constexpr Duration heartbeat_interval(const Timeouts& timeouts) {
  return std::clamp<Duration>(timeouts.node / 10, 20ms, timeouts.slowest_beat);
}

/// Silence begins up to one heartbeat before an outage, and ends a reconnection after it.
constexpr Duration silence_limit(const Timeouts& timeouts) {
  return after(timeouts.node, heartbeat_interval(timeouts) + 300ms);
}

/// In an elastic job, how long a node's vote for its leader lasts, and its leave to run processes.
/// That leave rests on the acks of the heartbeat before, both when an outage begins and when it
/// ends.
constexpr Duration lease_length(const Timeouts& timeouts) {
  return after(silence_limit(timeouts), 3 * heartbeat_interval(timeouts));
}

/// How long a vote binds.
constexpr Duration vote_length(const Timeouts& timeouts) {
  return std::min<Duration>(lease_length(timeouts), 1500ms);
}

/// From the end of a lease until its processes are taken to be dead.
constexpr Duration kLeaseMargin = 500ms;

/// A host that fails or is lost so often in so short a time is set aside.
constexpr std::size_t kStrikesToSetAside = 3;
constexpr Duration kStrikeMemory = 10min;

/// Whether the job goes on when a node wants to end for this reason.
inline bool ends_only_its_node(const JobSpec& spec, const Cause& ending) {
  return spec.cluster.elastic() && ending.kind != Cause::Kind::kStopRequest &&
         !std::holds_alternative<reason::Unkillable>(ending.reason) &&
         !std::holds_alternative<reason::Bug>(ending.reason) &&
         !std::holds_alternative<reason::LedElsewhere>(ending.reason);
}

/// Whether the attempt that follows is no restart.
inline bool calls_for_resize(const JobSpec& spec, const Cause& cause) {
  return spec.cluster.elastic() &&
         (cause.kind == Cause::Kind::kNodeLost || cause.kind == Cause::Kind::kResize);
}

/// Woken this much too late, psrun takes it that it was held up, and cannot judge others by the
/// gap.
constexpr Duration lateness_limit(const Timeouts& timeouts) {
  return std::clamp<Duration>(std::min({timeouts.stall, timeouts.ready, timeouts.node}) / 4, 50ms,
                              1s);
}

/// The transport's name for the connection that a message came over.
using Route = std::string;

/// A role's larger numbers are scaled down to this, so that the job's sum cannot overflow.
constexpr std::int64_t kMaxProgress = 100'000'000'000;

struct Progress {
  std::int64_t done = 0;
  std::int64_t total = 0;

  void operator+=(const Progress& other) { *this = {done + other.done, total + other.total}; }
};

/// The values that ranks put before barrier number `epoch`.
struct Fence {
  int epoch = 0;
  std::vector<std::pair<std::string, std::string>> entries;
};

/// The end of one life of a trainer or a server, of which their peers are told.
struct Departure {
  enum class How : std::uint8_t { kRestarting, kFinished, kGone };

  ProcessId process = kNoProcess;
  int restart_count = 0;
  How how = How::kGone;

  bool operator==(const Departure&) const = default;
};

/// Departures that follow another this closely travel together.
constexpr Duration kDeparturePause = 20ms;

/// Between two pieces of news for all nodes. It is several times what a directive costs the leader.
constexpr Duration kNewsPausePerNode = 250us;

/// The last of an attempt's departures, back to the first that some node is not known to have.
struct DepartureNews {
  int total = 0;
  std::vector<Departure> latest;
};

/// The scripts and interpreters that a node would run, each with what tells its versions apart.
struct Programs {
  JobDescription versions;
  bool must_match = false;  ///< Otherwise a difference is only a warning. The leader's counts.
};

struct Hello {
  JobDescription description;
  std::optional<int> rank;
  std::string address;
  std::string name;
  Programs programs;
  std::string endpoint;  ///< Where it listens, in an elastic job.
};

/// A change in any of these is reported at once.
struct NodeState {
  int attempt = 0;
  bool offered = false;
  bool has_plan = false;
  bool awaited_done = false;   ///< Every process that the job waits for exited 0 by itself.
  bool all_exited = false;     ///< No process is left that could still fail.
  bool trainers_gone = false;  ///< Only servers are left.
  bool gone = false;           ///< Stopped, and nothing is left at all.
  bool examined = false;       ///< Since a failure; the next three hold only then.
  bool closing = false;        ///< A process has let go of its peers, but has yet to fail.
  bool closed_first = false;   ///< And it was the first to.
  bool left_early = false;     ///< One has done that, and has exited 0.
  bool inspected = false;
  bool bootstrapped = false;
  bool knows_cause = false;
  bool wants_end = false;
  bool wants_kill = false;
  bool finished = false;
  int failures_seen = 0;
  int fence_entered = 0;
  int fence_passed = 0;
  bool debugging = false;  ///< A process is at a breakpoint, or has a user at its terminal.
  std::vector<int>
      roles_up;          ///< Of those that others wait for: its own are ready or have exited 0.
  int seating = 0;       ///< The one that its offer is for.
  bool cut_off = false;  ///< Its lease has run out.
  int departures = 0;    ///< Of its own processes.
  bool all_succeeded = false;  ///< See ProcessSet::all_succeeded().

  bool has_unwatched = false;      ///< Once examined: a running process has no known connection.
  bool has_quiet_trainer = false;  ///< Or is a trainer that has shown no error.

  int plan_version = 0;
  int view_version = 0;
  std::vector<Member> members;  ///< Its trainers and servers, if the job has a use for a View.
  std::vector<Copied> copies;
  bool halted = false;  ///< Its processes cannot go on in this attempt.

  bool operator==(const NodeState&) const = default;
};

struct Report {
  int protocol = kProtocolVersion;
  NodeId node = 0;
  std::uint64_t sequence = 0;
  NodeState state;
  std::optional<Hello> hello;
  std::optional<Offer> offer;
  std::optional<Cause> ending;  ///< Why this node wants the job over, whatever the attempt.
  std::vector<Cause> failures;
  Strings closing;
  Strings left_early;
  std::vector<Finding> findings;
  std::vector<ProcessRecord> records;
  std::optional<Fence> fence;
  Progress progress;
  std::optional<Duration> quiet;      ///< Since the last sign of life of any of its processes.
  std::int64_t first_milestone = 0;   ///< How many came before these.
  std::vector<Milestone> milestones;  ///< Those that the coordinator is not known to have.
  std::optional<LeaseAck> lease_ack;
  std::vector<Departure> departures;  ///< Its own, unless the coordinator is known to have them.
  int departures_heard = 0;           ///< Of the whole job's.
  std::vector<Cause> dying;  ///< Processes that have printed an error, and have yet to exit.
};

/// Within an attempt, orders only ever move down this list.
enum class Order : std::uint8_t {
  kWait,
  kRun,
  kExamine,
  kInspect,
  kLinger,
  kStopTrainers,
  kStopAll,
  kKill
};

/// Why a node has no part in the running attempt.
enum class Standby : std::uint8_t { kNo, kSpare, kSetAside };

/// The answer to a failure that does not end the attempt.
struct Respawn {
  ProcessId process = kNoProcess;
  int life = 0;
  bool tolerated = false;  ///< It is not started again after all.
};

struct Directive {
  int protocol = kProtocolVersion;
  std::optional<Reason> refusal;  ///< The node is not part of the job, and nothing else is set.
  NodeId leader = 0;
  NodeId run = 0;  ///< The job's first leader.
  std::string job_id;
  std::string server_key;
  std::uint64_t sequence = 0;
  std::uint64_t heard = 0;  ///< The newest report that this answers.
  std::optional<NodePosition> position;
  int attempt = 0;
  Order order = Order::kWait;
  MissingNodes missing;
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Cause> cause;
  bool restarting = false;  ///< The cause ends only this attempt.
  std::vector<Respawn> respawns;
  std::shared_ptr<const Fence> fence;
  Progress progress;
  std::optional<Duration> quiet;           ///< As in a report, for the whole job.
  std::shared_ptr<const Outcome> outcome;  ///< The last word.
  std::int64_t milestones_heard = 0;
  bool debugging = false;     ///< On any node.
  std::vector<int> roles_up;  ///< On all nodes.
  int restarts_used = 0;
  int seating = 0;  ///< Counts how often ranks were dealt anew.
  Standby standby = Standby::kNo;
  std::optional<LeaseGrant> lease;
  std::shared_ptr<const ReplicatedState> replicated;
  std::shared_ptr<const History>
      early_history;  ///< From the first attempt. They are seldom renewed.
  std::shared_ptr<const DepartureNews> departures;
  int departures_heard = 0;     ///< Of the node's own.
  bool failures_stand = false;  ///< No more will be answered by a Respawn, and peers may know.
  Duration hang_limit{};        ///< With kInspect: the one that was passed. 0: a rank is absent.
  std::shared_ptr<const View> view;
};

// What follows, up to Question, is the public format of PSRUN_HEALTH.

enum class Word : std::uint8_t {
  kReady,
  kBeat,
  kProgress,
  kFail,
  kTables,
  kWarn,
  kDisk,
  kMember,
  kCopied
};

/// Of all of one server's tables.
struct TableUsage {
  std::int64_t rows = 0;
  std::int64_t bytes = 0;
  std::int64_t requests = 0;  ///< Since it started.
};

struct RoleMessage {
  std::string name;
  std::optional<int> restart_count;
  bool wants_answer = false;
  Word word = Word::kReady;
  Progress progress;
  std::string reason;
  TableUsage tables;
  bool is_final = false;  ///< Of a failure: a restart of this process alone cannot help.
  int epoch = 0;          ///< The one that a member has taken up.
  bool in_group = false;
  Copied copied;
};

/// From psctl.
struct Question {
  std::string what;
  std::int64_t ticket = 0;
  std::optional<int> node;  ///< Absent: the one that is asked.
  std::string name;
  std::int64_t offset = 0;
  int signal = 0;

  // For `attach`.
  std::int64_t session = 0;
  std::string keys;
  std::int64_t keys_before = 0;  ///< How many bytes the session typed before these.
  int rows = 0;                  ///< 0: it detaches.
  int columns = 0;
};

/// A question, or else its answer, on the way between two ranks. Sent once, and may be lost.
struct Relay {
  int from = 0;
  int to = 0;
  Route asker;
  std::optional<Question> question;
  std::string answer;
};

}  // namespace psrun

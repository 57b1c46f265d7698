// The words for every reason and every event.

#include "orchestrator/blame/last_words.hpp"
#include "planner/frameworks/framework.hpp"
#include "planner/location.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

using namespace reason;
using Level = Notice::Level;

constexpr std::string_view kEnlargeSharedMemory =
    "shared memory (/dev/shm) is full: enlarge it, as with `docker run --shm-size`, or use fewer "
    "data loader workers";

constexpr Advice kAdvice[] = {
    {"shared memory", kEnlargeSharedMemory},
    {"/dev/shm", kEnlargeSharedMemory},
    {"unable to write to file </", kEnlargeSharedMemory},
    {"address already in use",
     "another program holds that port: bind the one in PSRUN_ENDPOINT, or move --start_port"},
    {"no module named",
     "install the module for this interpreter, or choose another interpreter with --python"},
    {"no space left on device", "the disk is full: free some space, or write somewhere else"},
    {"disk quota exceeded", "the disk quota is used up: free some space, or write somewhere else"},
    {"error while loading shared libraries", "install that library, or set LD_LIBRARY_PATH"},
    {"cuda out of memory", "use a smaller batch, or fewer processes on each GPU"},
};

/// Nothing without a `text`.
std::string around(std::string_view before, const std::string& text, std::string_view behind = "") {
  return text.empty() ? "" : cat(before, text, behind);
}

std::string limit(std::string_view flag, Duration value) {
  return cat(flag, " (", format_duration(value), ")");
}

std::string loss(const std::optional<Duration>& silence) {
  return silence ? "nothing heard for " + limit("--node_timeout", *silence) : "its psrun is gone";
}

std::string who(const MissingNodes& missing) {
  if (missing.count == 0) return "";
  if (!missing.names.empty()) return abridged(missing.names, 10, missing.count);
  return cat(counted(missing.count, "more node"), " of ", missing.of,
             " (here so far: ", abridged(missing.here, 6, missing.of - missing.count), ")");
}

std::string difference(const OtherProgram& r) {
  return cat(r.what, " differs between the hosts: it is ", r.on_leader, " on the leader but ",
             r.on_node, " on ", r.node);
}

constexpr std::string_view kAdmitOthers =
    "give every node the same PSRUN_SECRET or, on a network that is closed to others, "
    "--trust_network";

std::string copy_secret(const std::string& home_secret) {
  return around("; no secret was given, so copy ~/.config/psrun/secret from the leader's host to ",
                home_secret, " here");
}

struct ReasonWords {
  const Cause& cause;

  auto operator()(const NotStarted& r) const { return "could not start: " + r.error; }
  auto operator()(const Failed& r) const {
    if (cause.exit && cause.exit->ok() && !r.complaint)
      return cat("exited with status 0 while the trainers still needed it");
    return cat(cause.exit && !cause.exit->ok() ? cause.exit->describe() : "reported a failure",
               r.complaint ? ": " + *r.complaint : "",
               r.while_stopping ? " while shutting down" : "",
               r.out_of_memory ? ": the kernel killed it because it ran out of memory" : "");
  }
  auto operator()(const Aborted& r) const { return cat("called ", r.call, " with code ", r.code); }
  auto operator()(const Deserted& r) const {
    return cat("exited without calling ", r.missing_call, " while other ranks were running");
  }
  auto operator()(const NotReady& r) const {
    return cat("was not ready within ", limit("--ready_timeout", r.limit), ": it ",
               r.serves ? "does not listen on its port" : "never said so");
  }
  auto operator()(const Stalled& r) const {
    return cat("stalled: no ", r.beats ? "beat" : "output", " for ", format_duration(r.silent),
               ", with --stall_timeout at ", format_duration(r.limit));
  }
  auto operator()(const StillExiting& r) const {
    return cat("printed an error, and had not exited after ", limit("--settle", r.settle));
  }
  auto operator()(const Absent& r) const {
    return cat("never came to a collective, and ", r.waiter,
               " timed out waiting: ", printable(r.error, 200));
  }
  auto operator()(const CutShort& r) const {
    return cat("was still busy at the end of ", limit("--grace", r.grace),
               " and had to be killed, so what it was saving may be incomplete");
  }
  auto operator()(const NotTakenUp& r) const {
    return r.limit ? cat("did not call membership() within ", limit("--grace", *r.limit),
                         " of a resize, so it cannot go on in place")
                   : cat("failed before it had taken up a resize, so it cannot go on in place");
  }
  auto operator()(Frozen) const {
    return cat("is frozen (stopped by a signal or a debugger), and the job stalled");
  }
  auto operator()(const StuckOnDisk& r) const {
    return cat("is stuck on its disk, ", r.operation, " (for ", format_duration(r.lasted), ")");
  }

  auto operator()(const Trouble& r) const { return around("on ", r.on, ": ") + r.error; }
  auto operator()(const Stopped& r) const {
    return cat("stopped by ", r.source, around(" on ", r.on));
  }
  auto operator()(Killed) const { return cat("psrun on ", cause.host, " was killed"); }
  auto operator()(const Bug& r) const {
    return cat("psrun on ", cause.host,
               " has found a fault in itself; this rule was broken: ", r.broken_rule);
  }
  auto operator()(NoTrainer) const {
    return cat("no node has a trainer to run; check the counts and the GPUs");
  }
  auto operator()(const NoSuchProcess& r) const {
    return cat("the job has no process ", r.name, "; correct --end_with or --stdin");
  }
  auto operator()(const TimedOut& r) const {
    return cat("the job did not end within ", limit("--timeout", r.limit),
               around("; it was waiting for ", who(r.missing)),
               around("; still running: ", abridged(r.still_running)));
  }
  auto operator()(const Unresolved& r) const {
    return cat("gave up after ", format_duration(r.limit), " waiting for the name of ",
               abridged(r.names), " to resolve");
  }
  auto operator()(const NotJoined& r) const {
    return cat("gave up after ", limit("--join_timeout", r.limit), " waiting for ",
               r.missing.count == 0 ? "the nodes' ports" : who(r.missing),
               r.again ? " to come back" : "");
  }
  auto operator()(const NoAnswer& r) const {
    return cat("the leader at ", r.leader, " did not answer within ",
               limit(r.job_limit ? "--timeout" : "--join_timeout", r.limit),
               "; check that it runs with the same secret and --job_id, and that its port is open",
               copy_secret(r.home_secret));
  }
  auto operator()(const NodeLost& r) const {
    return cat("lost the node ", cause.host, ": ", loss(r.silence));
  }
  auto operator()(const LeaderHeldUp& r) const {
    return cat("the leader's psrun on ", cause.host, " was held up for ", format_duration(r.lasted),
               ", which is over --node_timeout, and the other nodes gave up on it");
  }
  auto operator()(const Unkillable& r) const {
    return cat("pid ", r.pid, " on ", cause.host,
               " outlives SIGKILL, so the job cannot start again");
  }
  auto operator()(const LeaderLost& r) const {
    // The leader may yet hear this, so it says whose view it is.
    std::string lost = !r.unheard.empty()
                           ? cat("the leader ", cause.host, " lost touch with ",
                                 abridged(r.unheard), ", and so its quorum")
                           : cat(cause.host, " lost the leader at ", r.leader, ": ",
                                 r.replaced ? "another job has its port" : loss(r.silence));
    if (!r.waited) return lost;
    return cat(lost, "; within ", limit("--join_timeout", *r.waited),
               " it found too few nodes to be sure that the others do not train on");
  }
  auto operator()(const LedElsewhere& r) const {
    return cat("the job was already running, led by ", r.leader,
               "; start this node again to join it, or give another job its own --job_id");
  }

  auto operator()(const NodeLeaving& r) const {
    return cat("the node ", cause.host, " leaves the job after ", r.source);
  }
  auto operator()(const NodesArrived& r) const {
    return cat(abridged(r.names, 10, r.count), r.count == 1 ? " has" : " have", " joined the job");
  }

  auto operator()(const OtherProtocol& r) const {
    return cat("the nodes disagree: the protocol version is ", r.on_leader, " on the leader but ",
               r.on_node, r.said_by_leader ? " on another node" : " here",
               "; install the same psrun");
  }
  auto operator()(const Disagreement& r) const {
    const auto shown = [](const std::string& value) { return value.empty() ? "not given" : value; };
    return cat("the nodes disagree: ", r.setting, " is ", shown(r.on_leader), " on the leader but ",
               shown(r.on_node), " on ", r.node, "; run the same command on every node");
  }
  auto operator()(const OtherProgram& r) const { return difference(r); }
  auto operator()(const NoSuchRank& r) const {
    return cat(r.node, " claims rank ", r.rank, ", which the job does not have");
  }
  auto operator()(const RankTaken& r) const {
    return cat("two nodes claim rank ", r.rank, ": ", r.holder, " and ", r.node,
               "; give each node its own --node_ip or --rank");
  }
  auto operator()(const TooMany& r) const {
    return cat(r.node, " is one node too many: the job already has its ", r.size);
  }
  auto operator()(Stranger) const { return cat("the leader does not know this node"); }
  auto operator()(const Unlisted& r) const {
    return cat(
        "the leader has no secret, so it admits only its listed hosts, and this node's "
        "connection comes from ",
        r.address);
  }
};

struct EventWords {
  const JobSpec& spec;
  std::string leader = "the leader at " + join(spec.cluster.master_endpoints(), " or ");

  static Notice info(const auto&... pieces) { return {Level::kInfo, cat(pieces...), true}; }
  static Notice warning(const auto&... pieces) { return {Level::kWarning, cat(pieces...)}; }

  Notice operator()(const job_event::Waiting& e) const {
    return info("waiting for ", e.missing ? who(*e.missing) : leader);
  }
  Notice operator()(job_event::KeysRefused) const {
    return warning(leader, " refuses this node's keys: its secret",
                   spec.cluster.elastic() ? ", --trust_network" : "",
                   second_control_port(spec) ? ", meeting port" : "",
                   " or --job_id differs, or another program has that port",
                   copy_secret(spec.cluster.home_secret),
                   spec.cluster.home_secret.empty() ? "" : " and start again", "; still trying");
  }
  Notice operator()(const job_event::TurnedAway& e) const {
    return warning("turned away a node at ", e.address,
                   ", which is no listed host; if it is yours, list it by that address, or ",
                   kAdmitOthers);
  }
  Notice operator()(const job_event::ProgramDiffers& e) const {
    return warning(difference(e.difference));
  }
  Notice operator()(const job_event::CutOff& e) const {
    return warning(reason_of(e.cause),
                   spec.cluster.elastic()
                       ? "; waiting until over half of the nodes agree on a leader"
                       : "; waiting for it to restart the job");
  }
  Notice operator()(const job_event::NewLeader& e) const {
    return info(e.endpoint.empty() ? "this node" : e.endpoint, " leads the job now");
  }
  Notice operator()(job_event::JobExists) const {
    return info("the job is running already; looking for its leader");
  }
  Notice operator()(const job_event::StopBegun& e) const {
    return info(e.source,
                ": stopping the trainers, then the servers; a second signal kills them at once");
  }
  Notice operator()(const job_event::WorkDone& e) const {
    return info("the job's work is done; stopping ", abridged(e.stopping), ", as intended");
  }
  Notice operator()(const job_event::ServersLeft& e) const {
    return warning(abridged(e.names),
                   " exited with status 0, but trainers are still running and may wait for ever");
  }
  Notice operator()(const job_event::ProcessPaused& e) const {
    return warning(e.name, " (pid ", e.pid, ") was stopped by ", signal_name(e.signal),
                   ", and the job may wait for it; `kill -CONT ", e.pid, "` resumes it");
  }
  Notice operator()(const job_event::FailedToStop& e) const {
    return warning(e.name, " ", e.exit.describe(),
                   " after it was told to stop, so its last save may be missing",
                   e.error.empty() ? "" : ": ", printable(e.error));
  }
  Notice operator()(const job_event::GraceOver& e) const {
    return warning(e.name, " did not end within --grace; killing it");
  }
  Notice operator()(const job_event::SlowToDie& e) const {
    return warning(e.name, " (pid ", e.pid,
                   ") is slow to die of SIGKILL; the restart waits for it up to ",
                   format_duration(e.limit));
  }
  Notice operator()(const job_event::Unkillable& e) const {
    return warning(e.name, " (pid ", e.pid, ") outlives SIGKILL; leaving it behind");
  }
  Notice operator()(const job_event::JobRestart& e) const {
    const std::string next =
        cat("restarting the job in ", format_duration(spec.restart_pause(e.restart)), " (restart ",
            e.restart, " of ", spec.recovery.max_restarts, ")");
    return {Level::kBlock, restart_block(e.cause, next), true};
  }
  Notice operator()(const job_event::Resizing& e) const {
    return {Level::kBlock, restart_block(e.cause, "stopping the job's processes to resize it"),
            true};
  }
  Notice operator()(const job_event::Resized& e) const {
    return info("going on with ", counted(e.nodes, "node"), " in place of ", e.previous_nodes);
  }
  Notice operator()(const job_event::ResizedInPlace& e) const {
    return info(reason_of(e.cause), "; going on in place with ", counted(e.nodes, "node"));
  }
  Notice operator()(const job_event::LastCall& e) const {
    return info(e.nodes, " of up to ", spec.cluster.node_count, " nodes are here; waiting ",
                limit("--last_call", spec.timeouts.last_call), " for more");
  }
  Notice operator()(const job_event::NodeCannotRun& e) const {
    return warning("doing without ", e.cause.host, ": ", reason_of(e.cause));
  }
  Notice operator()(job_event::Spare) const {
    return info("the job has all of its ", spec.cluster.node_count, " nodes; waiting as a spare");
  }
  Notice operator()(const job_event::SetAside& e) const {
    return warning(e.node, " is set aside until it has failed or been lost fewer than ",
                   kStrikesToSetAside, " times in the last ", format_duration(kStrikeMemory));
  }
  Notice operator()(const job_event::ProcessRestart& e) const {
    return {Level::kBlock,
            restart_block(e.cause, cat("restarting ", e.cause.name, " in ",
                                       format_duration(spec.restart_pause(e.restart))))};
  }
  Notice operator()(const job_event::Tolerated& e) const {
    const char* why = e.cause.name.starts_with(kServerRole)
                          ? ", since other servers have its rows; --max_restart would replace it"
                          : ", as --tolerate allows";
    return {Level::kBlock, restart_block(e.cause, cat("going on without ", e.cause.name, why))};
  }
  Notice operator()(const job_event::RoleWarns& e) const {
    return {Level::kWarning, cat(e.name, " ", e.text)};
  }
  Notice operator()(const job_event::HeldBack& e) const {
    return info(e.role, " has yet to start: it comes after ", e.by, ", which has not exited 0",
                e.by == kSetupRole ? "" : ", listened on its port or run `psctl notify ready`");
  }
  Notice operator()(const job_event::AtBreakpoint& e) const {
    const std::string& folder = spec.output.log_dir;
    return {Level::kBlock,
            cat("psrun: ", e.name, " is at a breakpoint; run `psctl ",
                folder == Output().log_dir ? "" : cat("--log_dir ", shell_quote(folder), " "),
                "attach ", e.name, "`\n")};
  }
};

std::string advice_on(const Strings& last_words) {
  Strings remedies;
  const std::string error = error_text(last_words);
  const auto* general =
      std::ranges::find_if(kAdvice, [&](const Advice& each) { return contains(error, each.sign); });
  if (general != std::end(kAdvice)) remedies.emplace_back(general->remedy);
  // A framework may bury its sign under boilerplate.
  const std::string all = join(last_words, "\n");
  for (const Framework& framework : frameworks()) {
    const auto own = std::ranges::find_if(
        framework.advice, [&](const Advice& each) { return contains(all, each.sign); });
    if (own != framework.advice.end()) remedies.emplace_back(own->remedy);
  }
  return join(remedies, "; ");
}

}  // namespace

std::string reason_of(const Cause& cause) { return std::visit(ReasonWords{cause}, cause.reason); }

std::string remedy_of(const Cause& cause) {
  if (const auto* failed = std::get_if<Failed>(&cause.reason)) {
    return cat(failed->out_of_memory
                   ? "use less memory in each process, run fewer of them, or raise the limit"
                   : advice_on(last_words_of(cause)));
  }
  if (const auto* late = std::get_if<NotJoined>(&cause.reason)) {
    return cat("run the same command there, with the same secret, and open port ", late->port,
               " on the leader");
  }
  if (std::holds_alternative<Bug>(cause.reason)) return "please report this, with events.jsonl";
  if (std::holds_alternative<NotReady>(cause.reason))
    return "a role is ready once it runs `psctl notify ready` or, as a server, listens";
  if (std::holds_alternative<StuckOnDisk>(cause.reason))
    return "check that disk or mount; if it is only slow, raise --stall_timeout or --ready_timeout";
  if (std::holds_alternative<CutShort>(cause.reason))
    return "raise --grace, or let the server end by itself within --server_wait";
  if (std::holds_alternative<OtherProgram>(cause.reason))
    return "make it the same on every host (psrun copies nothing), or give "
           "--allow_different_programs";
  if (std::holds_alternative<Unlisted>(cause.reason))
    return cat("list this host by that address on every node, or ", kAdmitOthers);
  if (std::holds_alternative<Unresolved>(cause.reason))
    return "check the spelling and the DNS, or raise --join_timeout";
  return "";
}

Notice notice_of(const JobEvent& event, const JobSpec& spec) {
  return std::visit(EventWords{spec}, event);
}

std::string_view activity_of(const Node& node) {
  if (node.order() == Order::kWait) return "waiting";
  if (node.order() == Order::kRun) return "running";
  return node.failing() || node.order() < Order::kLinger ? "stopping" : "finishing";
}

}  // namespace psrun

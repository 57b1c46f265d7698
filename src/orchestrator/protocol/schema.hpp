#pragma once

// The names under which things travel between nodes. A change needs a new protocol version.

#include <array>
#include <tuple>

#include "orchestrator/protocol/messages.hpp"

namespace psrun::schema {

/// Lists a type's fields in their order. It does not compile if one is left out.
#define PSRUN_FIELDS(Type, ...)                                    \
  inline auto fields([[maybe_unused]] Type& value) {               \
    __VA_OPT__(auto& [__VA_ARGS__] = value;)                       \
    return std::tuple(#Type, #__VA_ARGS__, std::tie(__VA_ARGS__)); \
  }

using namespace reason;

PSRUN_FIELDS(Report, protocol, node, sequence, state, hello, offer, ending, failures, closing,
             left_early, findings, records, fence, progress, quiet, first_milestone, milestones,
             lease_ack, departures, departures_heard, dying)
PSRUN_FIELDS(Directive, protocol, refusal, leader, run, job_id, server_key, sequence, heard,
             position, attempt, order, missing, plan, cause, restarting, respawns, fence, progress,
             quiet, outcome, milestones_heard, debugging, roles_up, restarts_used, seating, standby,
             lease, replicated, early_history, departures, departures_heard, failures_stand,
             hang_limit, view)
PSRUN_FIELDS(ElectionMessage, node, endpoint, run, version, term, state, stamp, voted_for,
             voted_for_endpoint, echo, leases_left, goodbye, replicated)
PSRUN_FIELDS(Relay, from, to, asker, question, answer)

PSRUN_FIELDS(AttemptRecord, nodes, elapsed, cause, resizes)
PSRUN_FIELDS(Cause, kind, status, reason, host, process, life, name, pid, exit, command, log, tail,
             close_order, words, spoke_first, candidates, left_early, victims, note)
PSRUN_FIELDS(JobRecord, attempts_begun, restarts_used, first_began, last_began, plan, planned_nodes,
             view, tolerated, history_from, history, work_done, final_cause, outcome)
PSRUN_FIELDS(Departure, process, restart_count, how)
PSRUN_FIELDS(DepartureNews, total, latest)
PSRUN_FIELDS(TermVersion, term, index)
PSRUN_FIELDS(ExitStatus, code, signal)
PSRUN_FIELDS(Fence, epoch, entries)
PSRUN_FIELDS(Finding, cause, state, wait_point, stack, silent, serves)
PSRUN_FIELDS(LeaseGrant, version, stamp, lease_until, job_age)
PSRUN_FIELDS(ReplicatedState, run, job_id, server_key, leader, version, voters, outgoing, record)
PSRUN_FIELDS(Hello, description, rank, address, name, programs, endpoint)
PSRUN_FIELDS(JobDescription::value_type, name, text)
PSRUN_FIELDS(Milestone, kind, attempt, host, process, pid, exit, stopped_by_psrun, cause, ago,
             nodes, previous_nodes)
PSRUN_FIELDS(MissingNodes, count, of, names, here)
PSRUN_FIELDS(NodePosition, rank, of)
PSRUN_FIELDS(NodeState, attempt, offered, has_plan, awaited_done, all_exited, trainers_gone, gone,
             examined, closing, closed_first, left_early, inspected, bootstrapped, knows_cause,
             wants_end, wants_kill, finished, failures_seen, fence_entered, fence_passed, debugging,
             roles_up, seating, cut_off, departures, all_succeeded, has_unwatched,
             has_quiet_trainer, plan_version, view_version, members, copies, halted)
PSRUN_FIELDS(Offer, address, name, ports, meeting_port, log_dir, is_vacant, lives_before)
PSRUN_FIELDS(Outcome, job_id, cause, attempts, elapsed, records, stuck, history)
PSRUN_FIELDS(LeaseAck, leader, version, stamp, echo)
PSRUN_FIELDS(ProcessRecord, process, pid, exit, stopped_by_psrun, victim, last_words, restarts,
             elapsed, cpu, max_rss_bytes, tolerated)
PSRUN_FIELDS(Programs, versions, must_match)
PSRUN_FIELDS(Progress, done, total)
PSRUN_FIELDS(Question, what, ticket, node, name, offset, signal, session, keys, keys_before, rows,
             columns)
PSRUN_FIELDS(Respawn, process, life, tolerated)
PSRUN_FIELDS(Member, process, restart_count, stage, in_group, leaves)
PSRUN_FIELDS(Slot, holders, wanted, term, joining, join)
PSRUN_FIELDS(Copied, slot, join)
PSRUN_FIELDS(View, version, epoch, resizes, nodes, last_resize, survives, is_short, is_ending,
             trainers, servers, slots)
PSRUN_FIELDS(Voter, id, name, endpoint, wanted_rank)

PSRUN_FIELDS(Aborted, call, code)
PSRUN_FIELDS(Absent, waiter, error)
PSRUN_FIELDS(StillExiting, settle)
PSRUN_FIELDS(Bug, broken_rule)
PSRUN_FIELDS(CutShort, grace)
PSRUN_FIELDS(Deserted, missing_call)
PSRUN_FIELDS(Disagreement, node, setting, on_leader, on_node)
PSRUN_FIELDS(Failed, complaint, while_stopping, out_of_memory, is_final, can_be_replaced)
PSRUN_FIELDS(Frozen)
PSRUN_FIELDS(Killed)
PSRUN_FIELDS(LeaderHeldUp, lasted)
PSRUN_FIELDS(LeaderLost, leader, silence, replaced, unheard, waited)
PSRUN_FIELDS(LedElsewhere, leader)
PSRUN_FIELDS(NoAnswer, limit, leader, job_limit, home_secret)
PSRUN_FIELDS(NodeLeaving, source)
PSRUN_FIELDS(NodeLost, silence)
PSRUN_FIELDS(NodesArrived, names, count)
PSRUN_FIELDS(NoSuchProcess, name)
PSRUN_FIELDS(NoSuchRank, node, rank)
PSRUN_FIELDS(NotJoined, limit, missing, port, again)
PSRUN_FIELDS(NoTrainer)
PSRUN_FIELDS(NotTakenUp, limit)
PSRUN_FIELDS(NotReady, limit, serves)
PSRUN_FIELDS(NotStarted, error)
PSRUN_FIELDS(OtherProgram, node, what, on_leader, on_node)
PSRUN_FIELDS(OtherProtocol, on_leader, on_node, said_by_leader)
PSRUN_FIELDS(RankTaken, node, rank, holder)
PSRUN_FIELDS(Stalled, limit, silent, beats)
PSRUN_FIELDS(Stopped, source, on)
PSRUN_FIELDS(Stranger)
PSRUN_FIELDS(StuckOnDisk, operation, lasted)
PSRUN_FIELDS(TimedOut, limit, missing, still_running)
PSRUN_FIELDS(TooMany, node, size)
PSRUN_FIELDS(Trouble, error, on)
PSRUN_FIELDS(Unkillable, pid)
PSRUN_FIELDS(Unlisted, address)
PSRUN_FIELDS(Unresolved, limit, names)

/// Every node derives the rest of a plan.
inline auto fields(Plan& plan) {
  return std::tuple("Plan", "roster, founders, version",
                    std::tie(plan.roster, plan.founders, plan.version));
}

constexpr auto names(Order /*any*/) {
  return std::array{"wait",   "run",           "examine",  "inspect",
                    "linger", "stop_trainers", "stop_all", "kill"};
}
constexpr auto names(ElectionState /*any*/) {
  return std::array{"follower", "candidate", "leader"};
}
constexpr auto names(Standby /*any*/) { return std::array{"no", "spare", "set_aside"}; }
constexpr auto names(Departure::How /*any*/) {
  return std::array{"restarting", "finished", "gone"};
}
constexpr auto names(Member::Stage /*any*/) {
  return std::array{"starting", "survives", "finished", "failed", "excused"};
}
constexpr auto names(CloseOrder /*any*/) {
  return std::array{"no_sign", "lost_peer",    "partly_lost",
                    "closed",  "partly_first", "closed_first"};
}
constexpr auto names(Words /*any*/) {
  return std::array{"none", "own_error", "lost_connection", "lost_peer", "timed_out"};
}
constexpr auto names(Cause::Kind /*any*/) {
  return std::array{"failure", "victim",     "deserter",     "hang",  "node_lost",
                    "trouble", "time_limit", "stop_request", "resize"};
}
constexpr auto names(Milestone::Kind /*any*/) {
  return std::array{"node_joined",       "node_left",          "node_lost",       "node_set_aside",
                    "resized",           "leader_changed",     "process_started", "process_exited",
                    "process_tolerated", "process_restarting", "attempt_ended"};
}

/// Such fields arrive byte for byte, as hexadecimal digits. All other text is made printable.
inline bool is_exact(std::string_view key) {
  return key == "command" || key == "note" || key == "entries" || key == "asker" || key == "keys";
}

}  // namespace psrun::schema

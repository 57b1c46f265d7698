#pragma once

// In an elastic job any node may come to lead. These are the messages by which it does.

#include "orchestrator/protocol/view.hpp"

namespace psrun {

/// Tells one run of psrun from every other.
using NodeId = std::uint64_t;

/// Orders the versions of the replicated state, as term and index order the entries of Raft's log.
struct TermVersion {
  int term = 0;
  int index = 0;

  auto operator<=>(const TermVersion&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Voter {
  NodeId id = 0;
  std::string name;
  std::string endpoint;
  int wanted_rank = kMaxNodes;
};

/// How far the job has come. Its times count from the job's birth.
struct JobRecord {
  int attempts_begun = 0;
  int restarts_used = 0;
  Duration first_began{};
  Duration last_began{};
  std::shared_ptr<const Plan> plan;   ///< The latest, as are its nodes.
  std::vector<NodeId> planned_nodes;  ///< 0 for a vacant seat.
  std::shared_ptr<const View> view;
  int tolerated = 0;     ///< Trainers, in the latest attempt.
  int history_from = 0;  ///< The attempts before this one are in the early history.
  History history;
  bool work_done = false;
  std::shared_ptr<const Cause> final_cause;
  std::shared_ptr<const Outcome> outcome;

  int node_count() const {
    return static_cast<int>(planned_nodes.size() - std::ranges::count(planned_nodes, 0U));
  }
  AttemptRecord last_attempt(Duration job_age, std::shared_ptr<const Cause> cause) const {
    return {node_count(), std::max(job_age - last_began, Duration()), std::move(cause),
            view ? view->resizes : 0};
  }
};

/// All that a successor needs, with the early history. Every node holds a copy.
struct ReplicatedState {
  NodeId run = 0;  ///< The job's first leader.
  std::string job_id;
  std::string server_key;
  Voter leader;
  TermVersion version;
  std::vector<Voter> voters;    ///< In order of succession. Every node with processes is one.
  std::vector<Voter> outgoing;  ///< The last list, until the new one is known to hold.
  JobRecord record;
};

// A `stamp` is the sender's time. It means nothing to the receiver, who gives it back as an `echo`
// or adds a duration to it. So a lease runs from before its message left, however late that came.

/// The leader's part of a directive.
struct LeaseGrant {
  TermVersion version;
  Time stamp{};
  Time lease_until{};  ///< By the receiver's clock. It may run processes until then.
  Duration job_age{};
};

/// A node's part of a report: it votes for nobody else for a lease's length from the echo.
struct LeaseAck {
  NodeId leader = 0;
  TermVersion version;
  Time stamp{};
  std::optional<Time> echo;
};

enum class ElectionState : std::uint8_t { kFollower, kCandidate, kLeader };

/// Raft's request for a vote and its answer, in one: each side says all that it knows. Those that
/// look for a leader send one, and get one back.
struct ElectionMessage {
  NodeId node = 0;
  std::string endpoint;
  NodeId run = 0;  ///< 0: it has yet to join.
  TermVersion version;
  int term = 0;  ///< The highest term that it has been a candidate in, voted in or obeyed.
  ElectionState state = ElectionState::kFollower;
  Time stamp{};

  NodeId voted_for = 0;
  std::string voted_for_endpoint;
  std::optional<Time> echo;  ///< Makes it a vote.
  Duration leases_left{};    ///< How long the last leader's processes may still run.

  std::optional<Cause> goodbye;  ///< Its processes are gone, and it will never vote again.
  std::shared_ptr<const ReplicatedState> replicated;  ///< With a goodbye.
};

}  // namespace psrun

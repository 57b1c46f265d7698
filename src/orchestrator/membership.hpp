#pragma once

#include <unordered_map>

#include "orchestrator/messages.hpp"

namespace psrun {

/// The transport's name for the connection that a report came over.
using Route = std::string;

/// The coordinator's knowledge of one node.
struct Member {
  NodeId id = 0;
  Route route;
  std::optional<int> rank;
  bool claimed_rank = false;
  std::string address;
  std::string name;
  bool present = true;  ///< False once it is lost or has left.

  std::uint64_t sequence = 0;
  Time heard_at{};
  Time dropped_at = kNever;
  bool owed_directive = false;

  NodeState state;  ///< In the current attempt, as are the rest.
  Offer offer;
  Progress progress;
  std::vector<Respawn> respawns;
  std::vector<ProcessRecord> records;
};

/// Who is in the job, and at which rank.
class Membership {
 public:
  struct Admission {
    Member* member = nullptr;  ///< Null and no refusal: it may ask again.
    std::string refusal;
  };

  /// Rank 0 is kept for the node that shares the coordinator's process.
  Membership(const JobSpec& spec, NodeId leader);

  /// `open` says whether an empty seat may be taken now.
  Admission admit(const Report& report, bool open);

  /// Once everyone is here, ranks those that claimed no rank by address, so that a host keeps its
  /// rank from run to run. Says whether it ranked any.
  bool assign_ranks();

  Member* find(NodeId id);
  Member* at_rank(int rank);
  std::vector<Member>& all() { return members_; }
  bool everyone_came() const { return std::ssize(members_) == spec_.cluster.node_count; }

  /// Those not here, in words; empty if all are.
  std::string missing() const;

 private:
  std::string disagreement(const Report& report) const;
  Member* vacancy(const Hello& hello);
  Member& seat(Member* vacated, NodeId id, const Hello& hello);

  const JobSpec& spec_;
  const JobDescription description_;
  const NodeId leader_;
  std::vector<Member> members_;  ///< Never reallocated.
  std::vector<Member*> seats_;   ///< By rank.
  std::unordered_map<NodeId, Member*> by_id_;
  bool ranked_ = false;
};

}  // namespace psrun

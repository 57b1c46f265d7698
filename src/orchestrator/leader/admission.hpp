#pragma once

#include <set>

#include "orchestrator/leader/rank_policy.hpp"
#include "orchestrator/node/identity.hpp"

namespace psrun {

/// Tells which node a report is from. It lets in a new one that runs the same job and that the
/// RankPolicy has a seat for, and refuses any other.
class Admission {
 public:
  Admission(const LeaderView& job, const NodeIdentity& self)
      : job_(job),
        gate_(self.gate),
        description_(describe_job(job.spec)),
        programs_(self.programs) {}

  /// Gives the sender, or null if the report does not count. A node that is refused before the job
  /// has begun was probably meant to be part of it, and the reason then ends the job.
  std::variant<NodeRecord*, Reason> receive(const event::Reported& event, RankPolicy& ranks);

  /// How many have been refused in that way.
  int refused() const { return refused_; }

 private:
  bool passes_gate(const event::Reported& event);
  std::variant<NodeRecord*, Reason> greet(const event::Reported& event, RankPolicy& ranks);
  std::variant<NodeRecord*, Reason> refuse(const event::Reported& event, Reason refusal);
  NodeRecord* hear(NodeRecord& node, const event::Reported& event, RankPolicy& ranks) const;
  std::optional<Reason> disagreement(const Report& report) const;
  /// The first of the programs that both name which is not the same as on the leader.
  std::optional<reason::OtherProgram> other_program(const Hello& hello) const;

  const LeaderView job_;
  const Gate gate_;
  const JobDescription description_;
  const Programs programs_;
  std::set<std::string> turned_away_;  ///< Addresses that the user has been told of.
  int refused_ = 0;
};

}  // namespace psrun

#pragma once

#include "orchestrator/election/quorum_tracker.hpp"
#include "orchestrator/leader/elastic/seating.hpp"
#include "orchestrator/leader/leader_view.hpp"
#include "orchestrator/node/identity.hpp"

namespace psrun {

/// Keeps the other nodes able to take over from this leader. It replicates the JobRecord, keeps the
/// list of voters in step with the nodes, and holds back a plan or an outcome until it is
/// committed.
class Replicator {
 public:
  Replicator(const LeaderView& job, Seating& seating, QuorumTracker& quorum)
      : job_(job), seating_(seating), quorum_(quorum) {}

  /// Keeps seats for the last leader's nodes, and gives its record with the attempt that was
  /// running ended, unless its processes survive.
  JobRecord take_over(const NodeIdentity& self, const LastTerm& last_term);

  /// Says whether it has more to do at once.
  bool advance(bool is_heartbeat);

  /// Adds the node's lease, and takes out what may not go out yet.
  void complete(const NodeRecord& node, Directive& directive) const;

 private:
  void keep_seats(const NodeIdentity& self, const LastTerm& last_term);
  void end_running_attempt(JobRecord& record, const LastTerm& last_term) const;
  bool voters_are_up_to_date() const;
  std::vector<Voter> wanted_voters() const;

  const LeaderView job_;
  Seating& seating_;
  QuorumTracker& quorum_;
  int cleared_attempt_ = -1;                ///< The latest whose nodes could elect another leader.
  std::pair<TermVersion, bool> published_;  ///< And whether it was committed.
};

}  // namespace psrun

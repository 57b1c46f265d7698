#pragma once

#include <map>

#include "orchestrator/election/quorum_tracker.hpp"

namespace psrun {

/// The nodes that have said goodbye. Such a node never votes again, so a quorum can do without it.
class Goodbyes {
 public:
  /// Says whether it is news. `voted_for` had that node's vote when it left.
  bool add(Time now, NodeId node, NodeId voted_for) {
    return said_.insert({node, {voted_for, now}}).second;
  }
  bool contains(NodeId node) const { return said_.contains(node); }

  /// Strikes them from the voters of `self`. One that voted for a third node still counts for that
  /// node until `vote_length` has passed.
  void remove_from(QuorumTracker& quorum, NodeId self, Time now, Duration vote_length) const {
    for (const auto& [node, goodbye] : said_) {
      const NodeId other = goodbye.voted_for;
      if (other == 0 || other == self || contains(other) || now >= after(goodbye.at, vote_length))
        quorum.remove_voter(node);
    }
  }

 private:
  struct Goodbye {
    NodeId voted_for;
    Time at;
  };

  std::map<NodeId, Goodbye> said_;
};

}  // namespace psrun

#pragma once

#include "orchestrator/leader/membership.hpp"

namespace psrun {

/// Chooses the nodes of an elastic job's attempts. Every node is a spare until an attempt seats it.
/// A host that keeps failing collects strikes, and is set aside until they have aged.
class Seating {
 public:
  Seating(const ClusterSpec& cluster, NodeId leader, Membership& nodes)
      : cluster_(cluster), leader_(leader), nodes_(nodes) {}

  NodeRecord& enlist(NodeId id, const Hello& hello, Time now);

  /// Keeps a seat for a node of the last leader's, after those that have one. Null if it has.
  NodeRecord* keep_seat(const Voter& voter, Time now, Time until);

  /// Who would have which rank in an attempt that began now.
  std::vector<NodeRecord*> line_up(Time now) const;
  void reseat(const std::vector<NodeRecord*>& line);
  /// For an attempt that goes on under a new leader. All its nodes have records already.
  void inherit(const std::vector<NodeId>& planned, NodeId gone);
  void unseat_all();

  /// Holds a failure or a loss against the node's host.
  void strike(Time now, NodeRecord& node);

  /// What the job lacks of its least size.
  MissingNodes shortfall(Time now) const;

 private:
  Time aside_until(const std::string& address) const;

  const ClusterSpec& cluster_;
  const NodeId leader_;
  Membership& nodes_;
  std::map<std::string, std::vector<Time>> strikes_;  ///< By address.
};

}  // namespace psrun

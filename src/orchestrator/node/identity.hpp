#pragma once

#include <set>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// Whom a leader must keep out by itself, because the channel's keys do not.
struct Gate {
  bool keys_are_public = false;
  std::set<std::string> addresses;  ///< Nodes must come from one of these, if there are any.

  bool admits(const std::string& address) const {
    return addresses.empty() || addresses.contains(address);
  }
};

struct NodeIdentity {
  NodeId id = 0;
  std::optional<int> rank;  ///< The one it claims. In a fixed job, the leader claims 0.
  std::string address;
  std::string name;
  bool leads =
      false;  ///< It has the leader's port. In an elastic job, it leads unless another does.
  Programs programs;
  std::string endpoint;    ///< Where it listens, in an elastic job.
  std::string server_key;  ///< It becomes the job's if this node is the first leader.
  Gate gate;
  bool address_is_guess = false;  ///< See Location.

  Voter as_voter() const { return {id, name, endpoint, rank.value_or(kMaxNodes)}; }
};

}  // namespace psrun

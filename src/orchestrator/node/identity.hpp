#pragma once

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

struct NodeIdentity {
  NodeId id = 0;
  std::optional<int> rank;  ///< The one it claims. Without a range, the leader claims 0.
  std::string address;
  std::string name;
  bool leads = false;  ///< It has the leader's port. With a range, it leads unless another does.
  Programs programs;
  std::string endpoint;  ///< Where it listens, with a range.

  Voter as_voter() const { return {id, name, endpoint, rank.value_or(kMaxNodes)}; }
};

}  // namespace psrun

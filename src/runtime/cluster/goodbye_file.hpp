#pragma once

// In an elastic job, the supervisor keeps its goodbye in the private folder, and the guardian sends
// it if the supervisor is killed. The other nodes then need neither wait nor count on this one.

#include "base/text.hpp"
#include "health/keys.hpp"

namespace psrun {

void keep_goodbye(const std::string& folder, const Strings& endpoints, const std::string& goodbye);

/// Says whether there was one. All of the node's processes must be gone.
bool send_kept_goodbye(const std::string& folder, const ChannelKeys& keys);

}  // namespace psrun

#pragma once

#include <functional>
#include <string>

namespace psrun {

/// Answers GET /metrics on HOST:PORT until a signal ends the program. It serves this user's own
/// processes on this machine, and anyone who brings `token`, if there is one. Throws Error.
void serve_metrics(const std::string& address, const std::string& token,
                   const std::function<std::string()>& metrics);

}  // namespace psrun

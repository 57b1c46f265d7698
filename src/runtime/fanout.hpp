#pragma once

#include "logging/console.hpp"
#include "platforms/platform.hpp"

namespace psrun {

/// A fan-out's node puts this line on stderr before its last words. The fan-out holds those back
/// until all output is shown, and then shows one node's.
constexpr std::string_view kReportMark = "\x1epsrun report\n";

/// It also puts these there: once a leader has taken it in, and once it has the job's outcome.
constexpr std::string_view kJoinedMark = "\x1epsrun joined\n";
constexpr std::string_view kOutcomeMark = "\x1epsrun outcome\n";

/// Starts the nodes, merges their consoles, and exits with the job's status. Once the job is
/// ending, a node that stays silent for `patience` is given up on.
[[noreturn]] void run_fanout(const Fanout& fanout, const Environment& environment,
                             Duration patience, const std::string& log_dir, ConsoleStyle style);

/// For a fan-out's node: the secret that the fan-out sent on stdin. Throws Error.
std::string read_fanout_secret();

}  // namespace psrun

#pragma once

// What passes between a fan-out and the psrun of one of its nodes.

#include "logging/console.hpp"
#include "orchestrator/fanout_result.hpp"
#include "platforms/platform.hpp"

namespace psrun {

/// A fan-out's node puts this line on stderr before its last words. The fan-out holds those back
/// until all output is shown, and then shows one node's.
constexpr std::string_view kReportMark = "\x1epsrun report\n";

/// It also puts these there: once a leader has taken it in, and once it has the job's outcome.
constexpr std::string_view kJoinedMark = "\x1epsrun joined\n";
constexpr std::string_view kOutcomeMark = "\x1epsrun outcome\n";

std::string new_fanout_secret();

/// For a fan-out's node: the secret that the fan-out sent on stdin. Throws Error.
std::string read_fanout_secret();

/// One node, as the fan-out sees it.
struct ChildLauncher {
  enum class Said : std::uint8_t { kNothingNew, kText, kLoggedIn, kInputWanted };

  static ChildLauncher start(const FanoutNode& node, Environment variables,
                             const std::string& secret);

  /// The lines that these bytes of its stderr complete.
  Strings error_lines(std::string_view bytes);
  Said hear(const std::string& error_line);

  bool on_its_way() const { return !ended && stage == FanoutResult::Stage::kStarted; }

  const FanoutNode* node = nullptr;
  pid_t pid = 0;
  Fd input, output, errors;
  Console::Source source;
  std::string unfinished_error;
  std::string recent_errors;
  std::optional<std::string> report;
  bool logging_in = false;
  bool ended = false;
  FanoutResult::Stage stage = FanoutResult::Stage::kStarted;
};

}  // namespace psrun

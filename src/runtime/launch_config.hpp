#pragma once

#include <optional>

#include "orchestrator/node.hpp"
#include "planner/role_environment.hpp"
#include "platforms/platform.hpp"

namespace psrun {

struct ConsoleOptions {
  std::optional<Strings> shown;  ///< Names of processes and roles. Absent: all.
  bool colour = false;
  bool colour_reports = false;
  bool live_line = false;
};

/// All that one node needs to take part in a job.
struct LaunchConfig {
  JobSpec spec;
  Machine machine;
  Platform platform;
  ConsoleOptions console;
  std::string secret;
  bool in_fanout = false;  ///< Another psrun started this one, and shows its console.

  /// What is wrong here, such as a missing program. The node still joins, to tell the others.
  std::optional<Error> trouble;
};

struct Ending {
  const Outcome& outcome;
  const Plan* plan;     ///< Null if the job never had one.
  std::string log_dir;  ///< Empty if there is none.
};

/// The words for what happens. The runtime decides when they are shown.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual std::string start(const AttemptContext& context) const = 0;
  virtual std::string restart(const Cause& cause, const std::string& what_next) const = 0;
  virtual std::string live_line(const Node& node, Duration elapsed) const = 0;
  virtual std::string result_json(const Ending& ending) const = 0;

  /// The failure block without colour, for a platform to store.
  virtual std::string plain_failure(const Ending& ending) const = 0;

  /// The last thing on the screen.
  virtual std::string end(const Ending& ending) const = 0;
};

}  // namespace psrun

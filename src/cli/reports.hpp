#pragma once

#include "runtime/launch_config.hpp"

namespace psrun {

/// The plan table, the failure block and the summary.
class ConsoleReporter : public Reporter {
 public:
  ConsoleReporter(const LaunchConfig& launch, bool print_plan)
      : launch_(launch), print_plan_(print_plan) {}

  std::string start(const AttemptContext& context) const override;
  std::string restart(const Cause& cause, const std::string& what_next) const override;
  std::string live_line(const Node& node, Duration elapsed) const override;
  std::string result_json(const Ending& ending) const override;
  std::string plain_failure(const Ending& ending) const override;
  std::string end(const Ending& ending) const override;

 private:
  const LaunchConfig& launch_;
  bool print_plan_;
};

/// The same on every node of a job.
std::string failure_block(const Outcome& outcome, const Plan* plan, bool colour = false);

}  // namespace psrun

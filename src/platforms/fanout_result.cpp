#include "platforms/fanout_result.hpp"

namespace psrun {

void FanoutResult::node_ended(Time now, const FanoutNode& node, const End& end) {
  const ExitStatus& exit = end.exit;
  if (end.report && end.leads && status_ == 0) report_.clear();
  if (end.report) return conclude(now, exit.shell_status(), *end.report);
  // Its console was stuck, so it gave up on its last words; the status is still the job's.
  if (exit.signal == 0 && (exit.ok() || end.console_stuck)) return conclude(now, exit.code, "");
  give_up(kExitCannotGoOn, node.explain
                               ? node.explain(exit, end.errors)
                               : cat("lost the node ", node.name, ": it ", exit.describe()));
}

void FanoutResult::give_up(int status, const std::string& why) {
  conclude({}, status, cat("psrun: ", why, "\n"));
  stop_at_ = {};
}

void FanoutResult::conclude(Time now, int status, const std::string& report) {
  if (status_.value_or(0) != 0) return;
  if (status != 0) stop_at_ = now + kStragglerWait;
  if (status != 0 || report_.empty()) report_ = report;
  status_ = status;
}

}  // namespace psrun

#pragma once

#include "orchestrator/fanout_result.hpp"
#include "sim/facts.hpp"

namespace psrun::sim {

/// Checks what the user finds afterwards: result.json in a log folder that all nodes share, and the
/// status of a fan-out that had started them.
class EndingReferee {
 public:
  explicit EndingReferee(Facts& seen) : seen_(seen) {}

  void finished(int host, const action::Finish& finish);
  void killed(int host, bool said_goodbye);
  void ended(int host);
  void all_over(const std::optional<Outcome>& verdict);

 private:
  void leave_folder(int host, ResultDuty duty, int status);

  Facts& seen_;
  std::optional<int> result_;  ///< Its status.
  std::map<int, action::Finish> finishes_;
  std::set<int> ended_;
  bool one_life_each_ = true;  ///< A fan-out starts no node again.
  FanoutResult fanout_{static_cast<int>(seen_.hosts.size()), seen_.scenario.spec.cluster.min_nodes};
};

}  // namespace psrun::sim

#pragma once

#include "orchestrator/leader/leader_view.hpp"

namespace psrun {

/// What a Coordinator would show to its helpers, for a test to set as it likes. Node 1 leads.
struct Leader {
  JobSpec spec;
  Time now{};
  JobRecord record;
  Attempt attempt{FailureJudge(5s)};
  Membership nodes{spec.timeouts, 1};
  DirectiveQueue queue;
  Actions out;
  const LeaderView view{spec, 1, {}, now, record, attempt, nodes, queue, out};
};

}  // namespace psrun

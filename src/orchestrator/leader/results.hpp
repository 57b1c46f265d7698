#pragma once

// Puts the job's outcome together, once nothing is left to decide.

#include "orchestrator/leader/leader_view.hpp"

namespace psrun {

/// What the nodes have reported of the processes of the latest plan, in the plan's order.
std::vector<ProcessRecord> collect_records(const LeaderView& job);

/// Some victims fail only after the verdict. This adds those, and marks all in the records.
Cause with_victims(Cause cause, const Plan& plan, std::vector<ProcessRecord>& records);

/// The outcome must fit into one message, so only recent causes keep their command and output.
void shorten_old_causes(History& history);

/// Looks at the exits themselves, and not at what the nodes have concluded from them.
bool work_was_done(const LeaderView& job, const std::vector<ProcessRecord>& records);

/// `records` are those of the last attempt that began.
Outcome make_outcome(const LeaderView& job, std::string job_id, std::vector<ProcessRecord> records);

}  // namespace psrun

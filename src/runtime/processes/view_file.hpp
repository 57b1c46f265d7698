#pragma once

// The file `membership` in the private folder, from which trainers and servers read the View. It is
// replaced as a whole, so a reader need only notice that it is another file. Its lines are:
//
//   format 1
//   epoch EPOCH IS_SHORT
//   trainer NAME RESTART_COUNT ENDPOINT STAGE IN_GROUP       for each, the oldest first
//   founders TRAINERS                                        how many the attempt began with
//   server INDEX RESTART_COUNT ENDPOINT IS_LOCAL             for each, if there are slots
//   slot TERM JOIN JOINING AWAITS_HOME HOLDER...             by the servers' indices; -1 is none

#include "orchestrator/events.hpp"

namespace psrun {

/// Throws Error.
void write_view(const std::string& private_dir, const JobSpec& spec,
                const action::WriteView& request);
void remove_view(const std::string& private_dir);

}  // namespace psrun

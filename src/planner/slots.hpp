#pragma once

// Hosts with room for a number of trainers each, as in a host file or an allocation.

#include "planner/placement.hpp"

namespace psrun {

struct Slots {
  int count = 1;
  int most = kMaxProcessesPerNode;  ///< Trainers beyond all slots go to other hosts first.
};

// `slots` has an entry for each rank. Nodes that do not carry trainers are passed over.

/// Gives the job a trainer for each slot. Throws a usage error if they are too many.
void take_all_slots(const std::vector<Slots>& slots, JobSpec& spec);

/// Fills host after host with a whole job's count, and deals what is left to each in turn.
/// A count for each node stays as it is.
void fill_slots(const std::vector<Slots>& slots, JobSpec& spec);

/// "a (4 in 2 slots)" for each host with more trainers than slots, if all are like this machine.
Strings overfilled_hosts(const std::vector<Slots>& slots, const JobSpec& spec,
                         const Machine& machine);

}  // namespace psrun

// What Slurm has given a job, as its batch script sees it.
#pragma once

#include <map>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace psrun::slurm {

/// A job has one. A heterogeneous job has several, each with variables of its own.
struct Component {
  std::string suffix;  ///< Of its variables' names.
  std::string node_list;
  Strings nodes;
};

/// Throws a usage error.
std::vector<Component> components_of(const Environment& batch);

/// `2(x3),1` as 2, 2, 2, 1. Empty if it is no such list.
std::vector<int> expand_counts(std::string_view list);

/// By the node's name. Empty unless the job asked for a number of tasks.
std::map<std::string, int> tasks_by_node(const Environment& batch);

/// The job's GPUs on each of its nodes, from `scontrol --oneliner --details show job`.
std::vector<int> gpus_by_node(std::string_view details, const std::string& job);

/// The first `--signal=B:...` in a batch script's options with a signal that srun does not pass on,
/// such as "B:TERM@60". Empty if there is none.
std::string fatal_batch_signal(std::string_view script);

}  // namespace psrun::slurm

#pragma once

#include <functional>

#include "planner/job_spec.hpp"

namespace psrun {

/// When a node that ends writes result.json. Other nodes may share its log folder, and one node's
/// view must not pass for the job's result.
enum class ResultDuty : std::uint8_t {
  kAlways,     ///< It has the job's outcome, or there will be no other.
  kIfLastOut,  ///< The job may go on without it.
  kIfNone,     ///< It knows next to nothing: it has never joined, or it was killed.
};

/// Of a node that has never joined, perhaps because the job was over.
inline ResultDuty duty_of_outsider(const JobSpec& spec) {
  return spec.cluster.elastic() ? ResultDuty::kIfNone : ResultDuty::kAlways;
}

/// Of the guardian, when its supervisor was killed.
inline ResultDuty duty_after_killing(bool said_goodbye) {
  return said_goodbye ? ResultDuty::kIfLastOut : ResultDuty::kIfNone;
}

/// Each question costs a look at the disk, and so is asked only if it matters.
struct ResultFolder {
  /// No other node of the run uses the folder, and none has left a result there.
  std::function<bool()> is_last_out;
  std::function<bool()> has_result;
};

inline bool writes_result(ResultDuty duty, const ResultFolder& folder) {
  if (duty == ResultDuty::kIfLastOut) return folder.is_last_out();
  return duty == ResultDuty::kAlways || !folder.has_result();
}

}  // namespace psrun

#pragma once

// The core's facts as text. Nothing here prints; the runtime decides when and where.

#include "orchestrator/node/node.hpp"
#include "planner/role_environment.hpp"

namespace psrun {

/// Follows the process's name, if the cause has one.
std::string reason_of(const Cause& cause);

/// Empty if there is none.
std::string remedy_of(const Cause& cause);

struct Notice {
  enum class Level : std::uint8_t { kInfo, kWarning, kBlock };  ///< A block is whole lines.
  Level level;
  std::string text;
  bool job_wide = false;  ///< Other nodes say much the same.
};
Notice notice_of(const JobEvent& event, const JobSpec& spec);

/// "waiting", "running", "finishing" or "stopping".
std::string_view activity_of(const Node& node);

struct Ending {
  std::shared_ptr<const Outcome> outcome;
  std::shared_ptr<const Plan> plan;  ///< Null if the job never had one.
  std::string log_dir;               ///< Empty if there is none.
};

std::string introduction(const AttemptContext& context);
std::string live_line(const Node& node, Duration elapsed);
std::string summary(const JobSpec& spec, const Ending& ending);

/// result.json. It holds no environment value.
std::string format_result(const JobSpec& spec, const Ending& ending);
/// The same with this outcome's status and cause. Empty if it has that status, or is no result.
std::string with_other_ending(const std::string& result, const Outcome& outcome);

/// Lines of events.jsonl. The job's start and end are no milestones: psrun may fail before its core
/// runs.
std::string format_event(const Milestone& milestone);
std::string format_start_event(const std::string& job_id);
std::string format_end_event(const Outcome& outcome);

/// The same on every node of a job.
std::string failure_block(const Outcome& outcome, const Plan* plan, bool colour = false);
std::string restart_block(const Cause& cause, const std::string& what_next);

/// For --log_level debug.
std::string evidence_in_words(const Cause& failure);

/// At most 900 bytes: the process, its host, how it ended, and its error.
std::string cause_in_one_line(const Cause& cause);

/// One labelled line of a block, or nothing if the value is empty.
inline std::string field(std::string_view label, const std::string& value) {
  return value.empty() ? "" : cat("  ", label, std::string(10 - label.size(), ' '), value, "\n");
}

}  // namespace psrun

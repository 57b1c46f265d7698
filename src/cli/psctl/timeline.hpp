#pragma once

// What happened when in a finished job. Times are seconds since its start.

#include <nlohmann/json.hpp>

#include "cli/psctl/job_client.hpp"

namespace psrun {

struct Span {
  enum Kind { kSucceeded, kFailed, kVictim, kSurvived, kStopped, kLost, kPresent };

  double begin = 0;
  double end = 0;
  Kind kind = kLost;
  std::string text;
};

/// A row of the timeline.
struct Lane {
  std::string name;
  std::vector<Span> spans;
};

struct NodeLanes {
  Lane node;
  std::vector<Lane> processes;
};

struct Incident {
  std::string title;
  Json cause;  ///< As in result.json.
  double time = 0;
};

struct Timeline {
  double seconds = 0;
  std::string first_leader;
  std::string started_at;  ///< Empty if it was not recorded.
  Lane attempts;
  std::vector<std::pair<double, std::string>> changes;  ///< Of nodes, leaders and the size.
  std::vector<NodeLanes> nodes;
  std::vector<Incident> incidents;  ///< What ended the job, then the others in their order.
  bool estimated = false;           ///< Some process's start was not recorded.
  int unreadable_lines = 0;
};

/// `events` is the text of events.jsonl, or empty. Throws Json::exception on a damaged result.
Timeline build_timeline(Json result, std::string_view events);

}  // namespace psrun

#pragma once

// The one account of why a job ended. result.json stores it, and both the console's block and the
// report page are written from it, so the three cannot disagree.

#include "report/json.hpp"

namespace psrun {

/// The cause as result.json and events.jsonl have it. Null without one.
json::Value account_of(const Cause* cause);

/// The same for the job's own cause, with the stuck processes and what became of the others.
json::Value account_of(const Outcome& outcome, const Plan* plan);

/// One labelled statement about a cause. The process's last output has no label.
struct Fact {
  std::string label;
  std::string text;
  Strings lines;
};

// These also take what an earlier release wrote, and throw json::Value::exception if it is damaged.

/// The process, and how it ended.
std::string headline_of(json::Value account);
std::vector<Fact> facts_of(json::Value account);

}  // namespace psrun

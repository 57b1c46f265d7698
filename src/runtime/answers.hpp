#pragma once

#include "orchestrator/node/node.hpp"
#include "report/json.hpp"

namespace psrun {

/// What psctl is told, as JSON, from the node's state, /proc and the logs in `log_dir`.
json::Value answer(const Question& question, const JobSpec& spec, const Node& node,
                   const std::string& log_dir);

std::string format_answer(const Question& question, json::Value reply);

}  // namespace psrun

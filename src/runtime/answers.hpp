#pragma once

#include "orchestrator/node/node.hpp"

namespace psrun {

/// What psctl is told, as JSON, from the node's state, /proc and the logs in `log_dir`.
std::string answer(const Question& question, const JobSpec& spec, const Node& node,
                   const std::string& log_dir);

}  // namespace psrun

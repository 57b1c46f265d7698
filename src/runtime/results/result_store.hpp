#pragma once

// Leaving result.json in the log folder. All of this may block.

#include "logging/log_folder.hpp"
#include "report/report.hpp"

namespace psrun {

/// Without `logs`, it first takes the folder as a new run would. Gives the folder's path, or
/// nothing if there is none to be had.
std::string store_result(const JobSpec& spec, const Ending& ending, LogFolder* logs,
                         const std::string& health_address = "");

/// Its text. Empty if there is none, or if the folder does not answer.
std::string result_in(const std::string& log_dir);

/// For a launch that no node here has recorded, so that an older result does not stand for it.
/// `text` says why it failed. Gives up on a folder that does not answer.
void store_bare_result(const std::string& log_dir, int status, const std::string& text);

/// Puts this ending into `result`, the folder's own, unless it has that status already.
void overrule_result(const std::string& log_dir, const std::string& result, int status,
                     const std::string& text);

}  // namespace psrun

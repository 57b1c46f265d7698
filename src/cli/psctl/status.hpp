#pragma once

#include "base/text.hpp"
#include "cli/psctl/job_client.hpp"

namespace psrun {

/// What `psctl status --json` prints: the live job, or else its result. Throws Error.
Json job_status(const std::string& log_dir);

bool is_running(const Json& process);

/// "ready", "exit 3", "SIGKILL", "stopped".
std::string state_in_words(Json& process);

/// A heading, and a row for each process.
std::vector<Strings> status_table(Json& job);

}  // namespace psrun

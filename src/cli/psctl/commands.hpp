#pragma once

// psctl's commands. Each prints to stdout, and throws Error.

#include "base/environment.hpp"
#include "base/text.hpp"

namespace psrun {

void show_status(const std::string& log_dir, bool as_json);

/// `name` is a process, a role, or empty for all.
void show_logs(const std::string& log_dir, const std::string& name, bool follow);

void stop_job(const std::string& log_dir);
void kill_process(const std::string& log_dir, const std::string& name, int signal);

/// Outside psrun it checks its arguments and does nothing else.
void notify(const Strings& words, const Environment& environment);

}  // namespace psrun

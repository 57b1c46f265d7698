#pragma once

// psctl's commands. Each prints to stdout, and throws Error.

#include "base/environment.hpp"
#include "base/text.hpp"

namespace psrun {

void print(std::string_view text);

void show_status(const std::string& log_dir, bool as_json);

/// `name` is a process, a role, or empty for all.
void show_logs(const std::string& log_dir, const std::string& name, bool follow);

/// With `listen`, serves them until a signal ends psctl.
void show_metrics(const std::string& log_dir, const std::optional<std::string>& listen,
                  const Environment& environment);

void write_report(const std::string& log_dir, const std::optional<std::string>& output);

/// `name` is as for the logs.
void show_stacks(const std::string& log_dir, const std::string& name);

/// Samples the trainers for so long, and names the one that the others wait for.
void show_profile(const std::string& log_dir, int seconds, bool in_json);

/// Joins this terminal to the process's, until Ctrl-] or the end of either.
void attach(const std::string& log_dir, const std::string& name);

void stop_job(const std::string& log_dir);
void kill_process(const std::string& log_dir, const std::string& name, int signal);

/// Outside psrun it checks its arguments and does nothing else.
void notify(const Strings& words, const Environment& environment);

}  // namespace psrun

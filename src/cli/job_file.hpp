#pragma once

#include <optional>

#include "base/environment.hpp"
#include "planner/settings.hpp"

namespace psrun {

/// One entry under `roles:`. Its count, nodes and devices go into the Settings, under the names
/// that role_setting() gives.
struct RoleEntry {
  std::string name;
  std::string origin;  ///< "job.yaml:7"
  Strings command;     ///< Empty: the job's.
  Environment variables;
  std::optional<bool> wait;
  Strings after;
  bool gives_gpus = false;
};

struct JobFile {
  Strings command;
  Strings assignments;  ///< Its own `env`, which is also in the Settings.
  std::vector<RoleEntry> roles;
};

/// Puts the file's flags into `settings`. Throws a usage error with file and line.
JobFile read_job_file(const std::string& path, Settings& settings);
JobFile parse_job_file(const std::string& text, const std::string& path, Settings& settings);

}  // namespace psrun

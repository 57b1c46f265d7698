#pragma once

#include <vector>

#include "planner/flag.hpp"

namespace psrun {

/// Tells a fan-out's nodes that its console is a terminal, which redraws progress bars in place.
constexpr const char* kFanoutRowsFlag = "fleet_rows";

struct FlagGroup {
  std::string title;  ///< Empty: not shown by --help.
  std::vector<Flag> flags;
  const Framework* framework = nullptr;  ///< The only one that takes them.
};

const std::vector<FlagGroup>& flag_groups();

/// By its name or an alias, with `-` or `_`. Null if there is none.
const Flag* find_flag(std::string_view name);

/// The setting that holds a role's `count`, `per_node`, `endpoints`, `nodes` or `gpus`: the flag,
/// where there is one, so that the command line overrides the file.
std::string role_setting(const std::string& role, const std::string& key);

/// Fills in each field that a flag stands for. Throws a usage error.
void store_flags(const Settings& settings, JobSpec& spec);

/// What to tell someone who used a name that find_flag does not know. `prefix` is how they write
/// flags there: "--" or "". `other_names` are known there besides the flags.
std::string advice_on_unknown_flag(std::string_view name, std::string_view prefix,
                                   Strings other_names = {});

}  // namespace psrun

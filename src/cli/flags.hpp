#pragma once

#include <vector>

#include "base/flag.hpp"

namespace psrun {

struct FlagGroup {
  std::string title;  ///< Empty: not shown by --help.
  std::vector<Flag> flags;
};

const std::vector<FlagGroup>& flag_groups();

/// By its name or an alias, with `-` or `_`. Null if there is none.
const Flag* find_flag(std::string_view name);

/// What to tell someone who used a name that find_flag does not know. `prefix` is how they write
/// flags there: "--" or "". `other_names` are known there besides the flags.
std::string advice_on_unknown_flag(std::string_view name, std::string_view prefix,
                                   Strings other_names = {});

}  // namespace psrun

#pragma once

#include <utility>
#include <vector>

#include "base/flag.hpp"

namespace psrun {

struct CommandLine {
  std::vector<std::pair<const Flag*, std::string>> flags;  ///< In the order given.
  Strings flag_words;                                      ///< The same, as typed.
  Strings program;                                         ///< With its arguments, untouched.
};

/// Throws a usage error.
CommandLine parse_command_line(const Strings& words);

std::string help_text();

}  // namespace psrun

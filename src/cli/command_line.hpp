#pragma once

#include "planner/settings.hpp"

namespace psrun {

struct CommandLine {
  Settings settings;
  Strings flag_words;  ///< The same, as typed.
  Strings program;     ///< With its arguments, untouched.
};

/// Throws a usage error.
CommandLine parse_command_line(const Strings& words);

std::string help_text();

}  // namespace psrun

#pragma once

#include <map>
#include <string>

#include "base/text.hpp"

namespace psrun {

/// One row of a table of flags. Names have no dashes, and `_` between words.
struct Flag {
  std::string name;
  std::string value;  ///< What --help calls its value. Empty: a switch.
  std::string help;
  Strings aliases;
  bool repeatable = false;
};

/// Values as they would be typed, by the flag's main name. A switch is "true" or "false".
using FlagValues = std::map<std::string, std::string>;

}  // namespace psrun

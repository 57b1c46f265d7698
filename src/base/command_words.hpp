#pragma once

#include "base/text.hpp"

namespace psrun {

/// Splits a command at blanks, honouring a shell's quotes and backslashes. Nothing is expanded, so
/// a `refused` character outside quotes is a usage error, whose text follows `origin`.
Strings split_command(std::string_view command, const std::string& origin,
                      std::string_view refused = "|&;<>$`\n");

}  // namespace psrun

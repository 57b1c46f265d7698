#pragma once

#include "base/text.hpp"

namespace psrun {

/// Splits a command at blanks, honouring a shell's quotes and backslashes. Nothing is expanded, so
/// whatever else a shell would act on is a usage error, whose text follows `origin`.
Strings split_command(std::string_view command, const std::string& origin);

}  // namespace psrun

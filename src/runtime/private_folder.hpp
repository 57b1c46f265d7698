#pragma once

#include <string>

#include "base/environment.hpp"

namespace psrun {

/// A folder that only this user can enter, with a path short enough for a socket. Throws Error.
std::string make_private_folder(const Environment& environment);

void remove_private_folder(const std::string& path);

}  // namespace psrun

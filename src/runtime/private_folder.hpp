#pragma once

#include <string>

#include "base/environment.hpp"

namespace psrun {

/// A folder that only this user can enter, with a path short enough for a socket. Throws Error.
std::string make_private_folder(const Environment& environment);

void remove_private_folder(const std::string& path);

/// Where roles and psctl reach the node that has this folder.
std::string health_address_in(const std::string& path);

}  // namespace psrun

// Host names, as far as a platform must know them before the job looks them up.
#pragma once

#include <string>

namespace psrun {

/// The kernel's name for this machine.
std::string own_host_name();

/// One attempt, which may block. The numeric IPv4 address, or nothing.
std::string look_up(const std::string& name);

/// The IPv4 address of one of this machine's interfaces, or nothing.
std::string interface_address(const std::string& name);

}  // namespace psrun

// Starting psrun on another machine through ssh.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/ssh/host_file.hpp"

namespace psrun::ssh {

/// The words of --ssh, with options that turn every wait and question into an error.
/// Throws a usage error.
Strings client_command(std::string_view given);

/// A line for any login shell: enter `folder`, and run `program`, or else psrun from PATH.
/// Throws a usage error if it is too long.
std::string remote_command(const std::string& folder, const std::string& program,
                           const Strings& arguments);

FanoutNode remote_node(const Strings& client, const Host& host, const Strings& arguments);

}  // namespace psrun::ssh

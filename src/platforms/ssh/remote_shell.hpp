// Starting psrun on another machine through ssh.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/ssh/host_file.hpp"

namespace psrun::ssh {

/// The words of --ssh, with options that turn every wait and question into an error.
/// Throws a usage error.
Strings client_command(std::string_view given);

/// The host's HostName in the client's configuration. Its own name if it has none, or if the
/// client is not ssh.
std::string real_name(const Strings& client, const Host& host);

/// Names the folder of an environment that was active where the job was started, but is not here.
constexpr const char* kAbsentEnvironment = "PSRUN_ABSENT_ENVIRONMENT";

/// Commands for sh that export `variables`, and enter the virtual and conda environments that are
/// active in `own`.
std::string remote_setup(const Environment& variables, const Environment& own);

/// A line for any login shell: enter `folder`, run `setup`, and then `program`, or else psrun from
/// PATH. Throws a usage error if it is too long.
std::string remote_command(const std::string& folder, const std::string& program,
                           const Strings& arguments, const std::string& setup = "");

/// Whether this is what ssh says when a server drops it before the login, as MaxStartups does.
bool login_was_dropped(std::string_view errors);

FanoutNode remote_node(const Strings& client, const Host& host, const Strings& arguments,
                       const std::string& setup);

}  // namespace psrun::ssh

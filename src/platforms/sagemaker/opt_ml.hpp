// Shows a rehearsed host's tree as /opt/ml, in a mount namespace that only that host is in.
#pragma once

#include <map>

#include "base/text.hpp"

namespace psrun::sagemaker {

/// For this process and its descendants. Call it before any thread exists. Throws Error.
void mount_as_opt_ml(const std::string& tree);

/// Why that would fail here, or would hide one of the `needed` paths. Empty if it would not.
std::string obstacle_to_opt_ml(const Strings& needed);

/// After mount_as_opt_ml(). All of `addresses` then resolve too, through `hosts_file`, which it
/// writes.
void take_host_name(const std::string& name, const std::map<std::string, std::string>& addresses,
                    const std::string& hosts_file);

}  // namespace psrun::sagemaker

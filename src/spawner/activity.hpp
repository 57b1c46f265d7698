#pragma once

#include <sys/types.h>
#include <optional>
#include <string_view>

namespace psrun {

/// What a process's main thread is doing at this moment, by its system call: "computing",
/// "waiting_for_peers", "waiting_for_input", "sleeping", "on_disk" or "other". Nothing if the
/// process is gone, or if the kernel does not let psrun look.
std::optional<std::string_view> activity_of(pid_t pid);

}  // namespace psrun

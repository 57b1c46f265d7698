#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/exit_status.hpp"
#include "base/time.hpp"

namespace psrun {

struct ChildNews {
  pid_t pid = 0;
  int stop_signal = 0;  ///< Not 0: it was stopped, and is still there.
  ExitStatus exit;
  Duration cpu{};
  std::int64_t max_rss_bytes = 0;
};

/// The next child that has ended or stopped. Many exits may share one SIGCHLD, so call it until it
/// gives nothing, and expect adopted children whose pids nobody knows.
std::optional<ChildNews> reap_child();

/// This process's children, adopted ones included.
std::vector<pid_t> own_children();

/// Kills and reaps every descendant but the `spared` children, one generation after another as they
/// are adopted. The caller is a subreaper with SIGCHLD blocked. Returns those that would not die.
std::vector<pid_t> sweep_descendants(const std::vector<pid_t>& spared = {});

}  // namespace psrun

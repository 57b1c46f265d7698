#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace psrun {

/// How a process ended: by a signal if `signal` is not 0, otherwise with `code`.
struct ExitStatus {
  int code = 0;
  int signal = 0;

  static ExitStatus from_wait(int wait_status);
  bool ok() const { return code == 0 && signal == 0; }
  int shell_status() const { return signal != 0 ? kExitSignalBase + signal : code; }

  /// By a signal that is no answer to a lost peer, or with the status that a shell makes of one.
  bool by_force() const;

  /// "exited with status 3", "was killed by SIGSEGV (segmentation fault)".
  std::string describe() const;

  bool operator==(const ExitStatus&) const = default;
};

std::string signal_name(int number);

/// Reads `TERM`, `SIGTERM`, `term` or `15`.
std::optional<int> parse_signal(std::string_view text);

}  // namespace psrun

#pragma once

#include <functional>
#include <string>

#include "base/error.hpp"
#include "base/files.hpp"

namespace psrun {

struct Guard {
  /// Signals arrive as bytes on stdin, and its end counts as the guardian's death.
  bool signals_on_stdin = false;

  /// The death of the parent, or of what is above it if that is a shell, is a stop request.
  bool stop_with_parent = false;

  /// Whether the job may go on elsewhere when this supervisor is killed.
  bool job_survives = false;

  /// Runs in the guardian when the supervisor was killed, once the job is swept up.
  std::function<void(const Error&)> on_killed = [](const Error&) {};

  /// Runs in whichever of the two processes is left at the end, perhaps in both.
  std::function<void()> clean_up = [] {};
};

/// Forks. This process, which the user started, becomes the guardian: it passes signals down the
/// lifeline and the exit status up. The child runs `supervisor` with the lifeline's other end.
/// Both are subreapers, and each sweeps up all descendants when the other is killed.
/// Call it before any thread exists.
[[noreturn]] void run_guarded(const Guard& guard, const std::function<int(Fd)>& supervisor);

}  // namespace psrun

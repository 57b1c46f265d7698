#pragma once

// Reading what a process printed.

#include <string_view>
#include <vector>

#include "orchestrator/outcome.hpp"

namespace psrun {

/// The lines worth showing: the whole last Python traceback where it fits, else the last few.
Strings tail_of(std::string_view output);

/// The output, from the end of any traceback that the program went on from.
std::string since_healthy(const Strings& bursts);

/// The one line that best says what went wrong.
std::string error_line(const Strings& tail);

bool has_traceback(const Strings& tail);

/// Whether a process that still runs has just printed a traceback.
bool ends_with_traceback(const Strings& tail);

/// What the end of a failure says of a loss. Never kOwnError.
Words loss_in(const std::optional<ExitStatus>& exit, const Strings& tail);

/// What the process said with `fail`, or else the tail of its output.
Strings last_words_of(const Cause& cause);

/// The lines that state the error, in small letters: the exception, which is believed over whatever
/// clean-up printed after it, or else the program's last words.
std::string error_text(const Strings& tail);

/// The main thread's calls in a dump by Python's faulthandler, innermost first.
Strings parse_python_stack(std::string_view dump);

}  // namespace psrun

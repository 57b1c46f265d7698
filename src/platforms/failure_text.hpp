// Failures in few words.
#pragma once

#include "orchestrator/outcome.hpp"

namespace psrun {

/// One line of at most 900 bytes: the process, its host, how it ended, and its error.
std::string cause_in_one_line(const Cause& cause);

/// Valid UTF-8 without terminal escapes, in lines, cut to `max_bytes`.
std::string printable_lines(std::string_view text, std::size_t max_bytes);

/// `text`, and after a colon the last line of `output`, if it has one.
std::string with_last_line(const std::string& text, std::string_view output);

}  // namespace psrun

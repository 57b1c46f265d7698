#pragma once

#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace psrun {

struct ProgramSearch {
  std::string path;    ///< As in PATH.
  std::string python;  ///< Empty: that of the active environment, of psrun's own, or else on PATH.
  std::string beside;  ///< One more folder for relative names: the job file's.
  bool run_bit_optional = false;
  std::optional<bool> under_python;  ///< Absent: if its name ends in `.py`.
};

/// Turns PROGRAM and its arguments into a command whose first word can be executed as it is.
/// Throws an Error with status 126 or 127.
Strings resolve_command(const Strings& words, const ProgramSearch& search);

/// Why execve failed, with the remedy.
Error explain_exec_error(const std::string& program, int number);

}  // namespace psrun

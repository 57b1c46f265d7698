#pragma once

#include <stdexcept>
#include <string>

namespace psrun {

constexpr int kExitUsage = 2;
constexpr int kExitTimedOut = 124;
constexpr int kExitCannotGoOn = 125;
constexpr int kExitNotExecutable = 126;
constexpr int kExitNotFound = 127;
constexpr int kExitSignalBase = 128;

/// Why psrun gives up: the status to exit with, and a text that names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(int status, const std::string& text) : std::runtime_error(text), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

inline Error usage_error(const std::string& text) { return {kExitUsage, text}; }

/// The system's words for an errno value.
std::string errno_text(int number);

/// For a process, thread or allocation that the system has refused.
Error out_of_resources(const std::string& problem);

/// "cannot WHAT: " and the words for the current errno.
Error system_error(const std::string& what);

}  // namespace psrun

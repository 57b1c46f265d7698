#pragma once

#include <set>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace psrun {

/// Turns variables into what execve takes. A value that is too long for Linux goes into a file.
class EnvironmentBlock {
 public:
  /// Sets what all processes get, and the folder for the files. Throws Error.
  void share(const Environment& variables, std::string folder);

  /// The shared variables, overridden by `own`. Valid until the next call. Throws Error.
  std::vector<const char*> with(const Environment& own, const std::string& owner);

 private:
  Strings as_entries(const Environment& variables, const std::string& owner);

  std::string folder_;
  std::vector<std::pair<std::string, std::string>> shared_;  ///< NAME, and NAME=VALUE.
  Strings own_;
  std::set<std::string> moved_to_files_;
};

}  // namespace psrun

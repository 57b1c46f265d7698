#include "base/error.hpp"

#include <cerrno>
#include <system_error>

namespace psrun {

std::string errno_text(int number) { return std::generic_category().message(number); }

Error out_of_resources(const std::string& problem) {
  return {kExitCannotGoOn,
          problem +
              "; run fewer processes, or raise `ulimit -u`, `ulimit -v` or the container's limits"};
}

Error system_error(const std::string& what) {
  const int number = errno;
  return {kExitCannotGoOn, "cannot " + what + ": " + errno_text(number)};
}

}  // namespace psrun

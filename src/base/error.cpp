#include "base/error.hpp"

#include <cerrno>
#include <system_error>

namespace psrun {

std::string errno_text(int number) { return std::generic_category().message(number); }

Error system_error(const std::string& what) {
  const int number = errno;
  return {kExitCannotGoOn, "cannot " + what + ": " + errno_text(number)};
}

}  // namespace psrun

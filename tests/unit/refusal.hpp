#pragma once

#include <functional>

#include "base/error.hpp"
#include "unit/support.hpp"

namespace psrun {

/// The text of the Error that `action` throws.
inline std::string refusal(const std::function<void()>& action, int status = kExitUsage) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  return "(accepted)";
}

}  // namespace psrun

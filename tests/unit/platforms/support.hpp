#pragma once

#include <gtest/gtest.h>

#include "platforms/platform.hpp"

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

inline testing::AssertionResult says(const std::string& text, std::string_view piece) {
  if (contains(text, piece)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << piece << "' is not in: " << text;
}

inline int some_port() { return 6100; }

}  // namespace psrun

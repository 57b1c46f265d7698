#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace psrun {

inline testing::AssertionResult says(const std::string& text, std::string_view piece) {
  if (text.find(piece) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << piece << "' is not in: " << text;
}

/// A test with a folder of its own.
class InFolder : public testing::Test {
 protected:
  InFolder() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~InFolder() override { std::filesystem::remove_all(folder_); }

  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view content = "") const {
    const std::filesystem::path path = folder_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content;
    return path;
  }

  std::string folder_ = testing::TempDir() + "psrun-XXXXXX";
};

}  // namespace psrun

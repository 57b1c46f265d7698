#pragma once

#include <gtest/gtest.h>
#include <zlib.h>

#include <filesystem>

#include "train/dataset.hpp"

namespace psrun::train {

namespace fs = std::filesystem;
using Rows = std::vector<std::pair<bool, std::vector<Feature>>>;

inline Rows drain(RowReader& reader) {
  Rows rows;
  for (Row row; reader.next(row);) {
    rows.emplace_back(row.label == 1, std::vector(row.features.begin(), row.features.end()));
  }
  return rows;
}

inline std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

inline testing::AssertionResult has(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << text << " lacks " << part;
}

class Files : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  std::string write(const std::string& name, const std::string& text, bool gzip = false) {
    const fs::path path = fs::path(folder_) / name;
    fs::create_directories(path.parent_path());
    gzFile file = gzopen(path.c_str(), gzip ? "w" : "wT");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return path;
  }

  static Rows read(const std::string& path, Share share = {}, const Layout& layout = {}) {
    return drain(*Dataset::from_files(path, share, layout).read());
  }

  std::string folder_ = testing::TempDir() + "psrun-train-XXXXXX";
  const Rows clean_ = {{true, {{0, 1}, {UINT64_MAX, 0.5}}}, {false, {{3, -2}}}, {true, {}}};
};

}  // namespace psrun::train

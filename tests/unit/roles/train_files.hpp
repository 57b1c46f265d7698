#pragma once

#include <gtest/gtest.h>
#include <zlib.h>

#include <filesystem>

#include "train/data/dataset.hpp"
#include "unit/support.hpp"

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

class Files : public InFolder {
 protected:
  std::string pack(const std::string& name, const std::string& text) {
    std::string path = write(name);
    gzFile file = gzopen(path.c_str(), "w");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return path;
  }

  static Rows read(const std::string& path, Share share = {}, const Layout& layout = {}) {
    return drain(*Dataset::from_files(path, share, layout).read());
  }

  const Rows clean_ = {{true, {{0, 1}, {UINT64_MAX, 0.5}}}, {false, {{3, -2}}}, {true, {}}};
};

}  // namespace psrun::train

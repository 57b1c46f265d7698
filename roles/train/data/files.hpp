#pragma once

#include <memory>
#include <string>
#include <vector>

#include "train/data/layout.hpp"
#include "train/data/rows.hpp"

namespace psrun::train {

// The file itself, or the files below a folder in natural order, less those that start with . or _
std::vector<std::string> list_parts(const std::string& path);

// The first reader of a share fills these in.
struct Findings {
  std::vector<uint64_t> digests;   // Later readers throw at a file that differs.
  std::optional<Columns> columns;  // Unknown if all files are empty.
  std::string doubt;
};

// Streams the files' rows, whatever their format.
std::unique_ptr<RowReader> read_files(
    std::vector<std::string> files, Layout layout, Share share,
    std::shared_ptr<Findings> findings = std::make_shared<Findings>());

}  // namespace psrun::train

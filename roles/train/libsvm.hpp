#pragma once

#include <memory>
#include <string>
#include <vector>

#include "train/rows.hpp"

namespace psrun::train {

// The file itself, or the files below a folder in natural order, less those that start with . or _
std::vector<std::string> list_parts(const std::string& path);

// Streams "LABEL ID:VALUE ..." lines. Features come out sorted by id, without zeros.
std::unique_ptr<RowReader> read_libsvm(std::vector<std::string> files, Share share);

}  // namespace psrun::train

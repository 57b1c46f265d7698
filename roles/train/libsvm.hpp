#pragma once

#include <memory>
#include <string>
#include <vector>

#include "train/rows.hpp"

namespace psrun::train {

// The file itself, or the files below a folder in natural order, less those that start with . or _
std::vector<std::string> list_parts(const std::string& path);

// The first reader of a share fills these in, and later ones throw at a file that differs.
using FileDigests = std::vector<size_t>;

// Streams "LABEL ID:VALUE ..." lines. Features come out sorted by id, without zeros.
std::unique_ptr<RowReader> read_libsvm(
    std::vector<std::string> files, Share share,
    std::shared_ptr<FileDigests> digests = std::make_shared<FileDigests>());

}  // namespace psrun::train

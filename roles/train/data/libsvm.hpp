#pragma once

#include <memory>

#include "train/data/layout.hpp"
#include "train/data/parser.hpp"

namespace psrun::train {

// Whether a first row is meant as LIBSVM or libffm, even if it has a mistake.
bool looks_like_libsvm(std::string_view line);

// Reads "LABEL[:WEIGHT] [FIELD:]ID:VALUE ..." lines; with fields they are libffm. Features come out
// sorted by id, each once, without zeros.
std::unique_ptr<Parser> open_libsvm(const std::string& path, std::optional<Format> format);

}  // namespace psrun::train

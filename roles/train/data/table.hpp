#pragma once

#include <memory>

#include "train/data/layout.hpp"
#include "train/data/parser.hpp"

namespace psrun::train {

// Reads CSV with a header, or Criteo's rows, which are a table whose header goes without saying.
// Features come out in the order of their columns' names.
std::unique_ptr<Parser> open_table(const std::string& path, Layout layout);

}  // namespace psrun::train

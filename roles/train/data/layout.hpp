#pragma once

#include <optional>
#include <set>

#include "train/data/columns.hpp"

namespace psrun::train {

enum class Format { kLibsvm, kLibffm, kCriteo, kCsv };

// How to read data files. What is left out is taken from each file's first row.
struct Layout {
  std::optional<Format> format;
  char separator = 0;
  std::string label;     // Names are in lower case.
  std::string positive;  // If the labels are two words.
  std::string weight;
  std::set<std::string> numeric;
  std::set<std::string> ignore;

  bool scoring = false;          // Then a table may lack the label, the weight and ignored columns.
  std::optional<Columns> model;  // The rows must have the features that it was made from.
  bool follows_model = false;    // Its columns are the defaults, and no others are read.

  // One of the given flags that only tables can follow, or nothing.
  std::string table_flag() const {
    if (separator != 0) return "--separator";
    if (!label.empty()) return "--label";
    if (!positive.empty()) return "--positive";
    if (!weight.empty()) return "--weight";
    if (!numeric.empty()) return "--numeric";
    return ignore.empty() ? "" : "--ignore";
  }
};

}  // namespace psrun::train

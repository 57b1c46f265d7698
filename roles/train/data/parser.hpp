#pragma once

#include "train/data/columns.hpp"
#include "train/data/line_reader.hpp"
#include "train/data/rows.hpp"

namespace psrun::train {

// The rows of one file. Features are a step of their own, as most rows belong to other trainers.
class Parser {
 public:
  explicit Parser(const std::string& path) : lines(path) {}
  virtual ~Parser() = default;

  // Moves to the next row, and sets its label and weight. False at the end.
  virtual bool next(Row& row) = 0;
  virtual std::span<const Feature> read_features() = 0;

  LineReader lines;
  Columns columns;
  std::string doubt;          // Something that was read, but perhaps not as the user meant.
  bool unlabelled = false;    // The latest row.
  std::string negative_word;  // Under --positive, the label of the latest other row.
};

}  // namespace psrun::train

#pragma once

#include <memory>

#include "train/data/rows.hpp"

namespace psrun::train {

// How the two classes follow each other in some rows.
class ClassOrder {
 public:
  void add(const Row& row);

  // As in a file that is sorted by label. Learning in that order would forget the earlier class.
  bool has_long_runs() const;
  double positive_share() const { return rows_ > 0 ? static_cast<double>(positives_) / rows_ : 0; }

 private:
  uint64_t rows_ = 0;
  uint64_t positives_ = 0;
  uint64_t changes_ = 0;
  bool last_is_positive_ = false;
};

// Takes the positive rows from one reader and the others from a second reader of the same rows, so
// that every stretch has the classes in the proportion of the whole.
std::unique_ptr<RowReader> interleave(std::unique_ptr<RowReader> first,
                                      std::unique_ptr<RowReader> second, double positive_share);

}  // namespace psrun::train

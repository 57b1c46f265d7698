#pragma once

#include <string>
#include <vector>

namespace psrun::train {

// AUC, log loss and accuracy in constant memory. Several trainers' `sums` add up.
struct Scores {
  Scores();

  void add(float logit, bool positive);

  double rows() const;
  double auc() const;  // NaN unless both classes were seen.
  std::string summary() const;

  std::vector<double> sums;
};

}  // namespace psrun::train

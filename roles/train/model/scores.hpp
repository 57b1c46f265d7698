#pragma once

#include <string>
#include <vector>

#include "train/data/batch.hpp"

namespace psrun::train {

// AUC, log loss and accuracy of weighted rows, in constant memory. Several trainers' `sums` add up.
struct Scores {
  Scores();

  void add(float logit, bool positive, double weight = 1);
  void add(const Batch& batch, std::span<const float> logits);

  // Throws if the loss on the batches, which `what` names, has exploded.
  void check(const std::string& what) const;

  double rows() const;
  double weight() const;
  double loss() const;
  double auc() const;  // NaN unless both classes were seen.
  std::string summary() const;

  std::vector<double> sums;
};

}  // namespace psrun::train

#pragma once

#include "train/data/batch.hpp"

namespace psrun::train {

// If the model's `loss` on these training rows is worse than guessing, looks for a feature whose
// large values explain that. It warns if a lower learning rate would do, and throws Spoiled if not.
void check_scales(const Batch& rows, double loss);

}  // namespace psrun::train

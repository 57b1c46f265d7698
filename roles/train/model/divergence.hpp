#pragma once

#include <string>

#include "train/model/spoiled.hpp"

namespace psrun::train {

Spoiled divergence(const std::string& symptom);

// Throws if the loss has exploded. Both are means over the rows; see Batch::magnitude().
void check_loss(double loss, double magnitude, const std::string& rows);

}  // namespace psrun::train

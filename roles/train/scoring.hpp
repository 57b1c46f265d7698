#pragma once

#include <atomic>

#include "train/inputs.hpp"
#include "train/model/model.hpp"
#include "train/model/scores.hpp"

namespace psrun::train {

constexpr size_t kScoringBatchRows = 4096;

// Of this trainer's test rows, if it has any. `stop` cuts it short.
Scores score(Model& model, const Inputs& inputs, const std::string& predictions_path,
             const std::atomic<bool>& stop);

void print_scores(const Scores& scores, const Options& options, const Inputs& inputs);

}  // namespace psrun::train

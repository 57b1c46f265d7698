#pragma once

#include <string>

#include "train/model/model.hpp"

namespace psrun::train {

// The format lists every id from 1 to the highest.
constexpr uint64_t kMaxLiblinearId = 1 << 24;

// Writes a model for liblinear-predict. False, with no file, if it has factors or unsuitable ids.
bool save_liblinear(const std::string& path, const Model& model, int negative_label);

}  // namespace psrun::train

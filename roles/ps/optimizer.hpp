#pragma once

#include <span>

#include <psrun/ps/types.hpp>

namespace psrun::ps {

// Applies `spec.width` gradients to each of the stored rows in turn, but for those that are null.
void update(const TableSpec& spec, std::span<float* const> rows, const float* gradients);

}  // namespace psrun::ps

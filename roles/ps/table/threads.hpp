// Divides a large request among a server's cores.
#pragma once

#include <algorithm>
#include <functional>

namespace psrun::ps {

// A part must take several times as long as waking its thread.
inline size_t parts_for(size_t rows, size_t width, size_t threads) {
  constexpr size_t kFindingInFloats = 64;  // Finding a row takes as long as moving so many.
  constexpr size_t kFloatsInAPart = 200'000;
  return std::clamp<size_t>(rows * (kFindingInFloats + width) / kFloatsInAPart, 1, threads);
}

// Calls work(part) for all parts at once, and waits for them.
void in_parallel(size_t parts, const std::function<void(size_t)>& work);

}  // namespace psrun::ps

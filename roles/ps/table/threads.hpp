// Divides a large request among a server's cores.
#pragma once

#include <algorithm>
#include <future>
#include <vector>

namespace psrun::ps {

// A part must take several times as long as starting its thread.
inline size_t parts_for(size_t rows, size_t width, size_t threads) {
  constexpr size_t kFindingInFloats = 64;  // Finding a row takes as long as moving so many.
  constexpr size_t kFloatsInAPart = 250'000;
  return std::clamp<size_t>(rows * (kFindingInFloats + width) / kFloatsInAPart, 1, threads);
}

// Calls work(part) for each at once. A part that gets no thread is done by the caller's.
template <typename Work>
void in_parallel(size_t parts, const Work& work) {
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) others.push_back(std::async(work, part));
  work(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace psrun::ps

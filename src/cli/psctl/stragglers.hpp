#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace psrun {

struct Pace {
  std::string role;
  std::int64_t done = 0;
  std::int64_t total = 0;  ///< 0: it has reported nothing.
  bool running = false;
};

/// For each process, whether it is running and well behind the median of its role.
std::vector<bool> find_stragglers(const std::vector<Pace>& processes);

}  // namespace psrun

#pragma once

#include <stdexcept>
#include <string>

namespace psrun::train {

// The model on the servers is not the one that was asked for, and nobody may save it.
struct Spoiled : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline Spoiled data_change(const std::string& path) {
  return Spoiled(path +
                 " changed during the run; leave it as it is until train ends, or use a copy");
}

}  // namespace psrun::train

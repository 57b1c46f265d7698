#pragma once

#include <cstdint>

namespace psrun::train {

// How far training has come. It is stored as it is in memory.
struct Position {
  uint64_t epoch = 0;       // Finished epochs.
  uint64_t batch = 0;       // Each share's finished batches of the next.
  uint32_t shares = 0;      // As many as there were trainers when that epoch began.
  uint32_t batch_size = 0;  // Also as it was then.
};

}  // namespace psrun::train

// The vocabulary that the parameter server and its clients share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace psrun::ps {

using Key = uint64_t;

// The numbers are sent and stored.
enum class Rule : uint32_t { kSgd = 0, kAdaGrad = 1, kFtrl = 2 };

// How a server turns a gradient into an update. Penalties act on a row when it is pushed.
struct Optimizer {
  Rule rule = Rule::kAdaGrad;
  float learning_rate = 0.1F;
  float l1 = 0;  // FTRL only.
  float l2 = 0;
  float epsilon = 1e-3F;  // Added to the root of the summed squares; FTRL's beta.

  bool operator==(const Optimizer&) const = default;
};

// A row reads as zeros until its first push, which starts from values in ±init_range that depend
// only on the key and the seed.
struct TableSpec {
  uint32_t width = 1;  // Weights in a row.
  Optimizer optimizer;
  float init_range = 0;
  uint32_t seed = 0;

  // Floats in a stored row: the weights, then the optimiser's state.
  size_t stored_width() const {
    const size_t copies = optimizer.rule == Rule::kSgd ? 1 : optimizer.rule == Rule::kFtrl ? 3 : 2;
    return copies * width;
  }

  bool operator==(const TableSpec&) const = default;
};

// A request was turned down and changed nothing.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A peer is gone. If it is a server, every later call of the client throws this too.
struct PeerLost : Error {
  using Error::Error;
};

// A barrier cannot complete unless a trainer comes back. The client remains usable.
struct TrainerLost : PeerLost {
  using PeerLost::PeerLost;
};

}  // namespace psrun::ps

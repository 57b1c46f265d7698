// The vocabulary that the parameter server and its clients share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace psrun::ps {

using Key = uint64_t;

// The numbers are sent and stored.
enum class Rule : uint32_t {
  kSgd = 0,
  kAdaGrad = 1,
  kFtrl = 2,
  kAdam = 3,
  kRowWiseAdaGrad = 4,
  // For psrun.torch, which gives them the settings of a torch optimiser at each step.
  kMomentum = 5,
  kUncorrectedAdam = 6,
};

// How a table stores its weights. Calls always take and give floats.
enum class Precision : uint32_t { kFloat32 = 0, kFloat16 = 1, kBfloat16 = 2 };

// How a server turns a gradient into an update. Penalties act on a row when it is pushed.
struct Optimizer {
  Rule rule = Rule::kAdaGrad;
  float learning_rate = 0.1F;
  float l1 = 0;  // FTRL only.
  float l2 = 0;
  float epsilon = 1e-3F;  // Added to the root of the summed squares; FTRL's beta.
  float beta1 = 0.9F;     // Adam only, as is beta2.
  float beta2 = 0.999F;

  bool operator==(const Optimizer&) const = default;
};

// A row reads as zeros until its first push, which starts from values in ±init_range that depend
// only on the key and the seed.
struct TableSpec {
  uint32_t width = 1;  // Weights in a row.
  Optimizer optimizer;
  float init_range = 0;
  uint32_t seed = 0;
  uint32_t admit_after = 1;  // A key gets its row at this push; earlier gradients are dropped.
  uint32_t max_age = 0;      // Keeps only rows pushed in so many of the last steps; 0 keeps all.
  uint64_t max_rows = 0;     // On all servers together; 0 is no limit.
  Precision precision = Precision::kFloat32;
  uint16_t any_rule = 0;     // If 1, the rule may be changed, and a load takes the save's.
  uint16_t normal_init = 0;  // If 1, first values are normal, and init_range is their deviation.

  // Floats in a stored row: the weights, then the optimiser's state.
  size_t stored_width() const {
    switch (optimizer.rule) {
      case Rule::kMomentum:
      case Rule::kAdaGrad: return size_t{2} * width;
      case Rule::kUncorrectedAdam:
      case Rule::kFtrl: return size_t{3} * width;
      case Rule::kAdam: return size_t{3} * width + 2;
      case Rule::kRowWiseAdaGrad: return size_t{1} + width;
      default: return width;
    }
  }

  bool operator==(const TableSpec&) const = default;
};

// A trainer, by the number in its name and its restart count.
struct TeamMember {
  uint32_t trainer = 0;
  int32_t life = 0;
};

// A request was turned down and changed nothing.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A push or a step was turned down, since it would have made a row NaN or infinite.
struct NotFinite : Error {
  using Error::Error;
};

// A peer is gone, and what was sent to it may not have taken effect. If it is a server, every later
// call of the client throws this too.
struct PeerLost : Error {
  using Error::Error;
};

// A barrier cannot complete unless a trainer comes back. The client remains usable.
struct TrainerLost : PeerLost {
  using PeerLost::PeerLost;
};

}  // namespace psrun::ps

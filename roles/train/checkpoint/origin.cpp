#include "train/checkpoint/origin.hpp"

#include <sstream>

namespace psrun::train {

Origin origin_of(const Options& options) {
  return {.seed = options.seed,
          .learning_rate = options.optimizer.learning_rate,
          .l1 = options.optimizer.l1,
          .l2 = options.optimizer.l2,
          .sharded = options.train.per_host,
          .asynchronous = options.mode == ps::Mode::kAsync};
}

std::string difference(const Origin& saved, const Origin& wanted) {
  std::ostringstream flags;
  if (saved.learning_rate != wanted.learning_rate) flags << " --lr " << saved.learning_rate;
  if (saved.l1 != wanted.l1) flags << " --l1 " << saved.l1;
  if (saved.l2 != wanted.l2) flags << " --l2 " << saved.l2;
  if (saved.seed != wanted.seed) flags << " --seed " << saved.seed;
  if (!flags.view().empty()) return "with" + flags.str();
  if (saved.data.rows != wanted.data.rows) {
    return "from " + std::to_string(saved.data.rows) + " rows, not these " +
           std::to_string(wanted.data.rows);
  }
  if (saved.data.content != wanted.data.content) return "from other rows, though as many";
  // Shards have no order: each run may deal them to the hosts anew.
  if (saved.data.order != wanted.data.order && !saved.sharded && !wanted.sharded) {
    return "from these rows in another order";
  }
  return {};
}

}  // namespace psrun::train

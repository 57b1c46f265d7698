#include "train/model.hpp"

namespace psrun::train {
namespace {

// Factors that all start at zero have no gradient.
constexpr float kInitRange = 0.05F;

ps::Optimizer without_penalties(ps::Optimizer optimizer) {
  optimizer.l1 = optimizer.l2 = 0;
  return optimizer;
}

}  // namespace

Model::Model(ps::Client& client, uint32_t factors, const ps::Optimizer& optimizer, uint32_t seed)
    : client_(client),
      features_(client.table("features", {.width = 1 + factors,
                                          .optimizer = optimizer,
                                          .init_range = factors > 0 ? kInitRange : 0,
                                          .seed = seed})),
      bias_(client.dense("bias", 1, without_penalties(optimizer))),
      weights_{.factors = factors} {}

double Model::learn(const Batch& batch, float scale) {
  pull(batch);
  const double loss = backpropagate(batch, weights_, scale, gradients_);
  const auto squarable = [](float gradient) { return std::isfinite(gradient * gradient); };
  if (!std::isfinite(loss) || !std::ranges::all_of(gradients_.rows, squarable)) {
    throw std::runtime_error("training diverged; lower --lr, or scale the features down");
  }
  client_.start_push(features_, batch.keys(), gradients_.rows);
  client_.start_push(bias_, {&gradients_.bias, 1});
  return loss;
}

std::vector<float> Model::predict(const Batch& batch) {
  pull(batch);
  return logits(batch, weights_);
}

void Model::pull(const Batch& batch) {
  weights_.reset(batch.keys().size());
  client_.start_pull(features_, batch.keys(), weights_.rows);
  client_.start_pull(bias_, {&weights_.bias, 1});
  client_.wait();
}

}  // namespace psrun::train

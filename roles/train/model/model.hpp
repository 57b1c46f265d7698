#pragma once

#include <psrun/ps/client.hpp>

#include "train/model/fm.hpp"
#include "train/model/scores.hpp"

namespace psrun::train {

// The model on the servers: a row for each feature id, and the bias.
class Model {
 public:
  Model(ps::Client& client, uint32_t factors, const ps::Optimizer& optimizer, uint32_t seed);

  // One step: pull, differentiate, push. Returns the summed loss. The push is still on its way.
  double learn(const Batch& batch, float scale);
  std::vector<float> predict(const Batch& batch);

  // Some training rows, on which scan() tries the weights.
  void keep_sample(RowReader& rows);

  // Visits every stored row. Throws Spoiled, at the latest afterwards, if they must not be saved.
  using Visit = std::function<void(bool is_bias, ps::Client::Keys, ps::Client::Floats)>;
  void scan(const Visit& visit);
  // Throws Spoiled if training has diverged, in any trainer.
  void check();

  // For the end of training; see check_scales().
  void check_sample_scales();

  // The reason stays on the servers, for a trainer that is about to save or has been restarted.
  void condemn(std::string_view reason);
  void throw_if_condemned();

  uint32_t factors() const { return weights_.factors; }
  ps::Client& client() const { return client_; }
  const ps::Table& features() const { return features_; }
  const ps::Table& bias() const { return bias_; }

 private:
  void pull(const Batch& batch);
  Scores score_sample();

  ps::Client& client_;
  ps::Table features_;
  ps::Table bias_;
  ps::Table verdict_;  // One row of text, a character a float.
  Batch sample_;
  Parameters weights_;
  Parameters gradients_;
};

}  // namespace psrun::train

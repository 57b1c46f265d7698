#include "train/model/model.hpp"

#include <psrun/sdk.hpp>

#include "train/model/divergence.hpp"
#include "train/model/scales.hpp"

namespace psrun::train {
namespace {

// Factors that all start at zero have no gradient.
constexpr float kInitRange = 0.05F;

constexpr size_t kSampleRows = 1024;
constexpr uint32_t kVerdictLength = 1024;
constexpr ps::Key kVerdictKey[] = {0};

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
      verdict_(client.table("verdict", {.width = kVerdictLength, .optimizer = {ps::Rule::kSgd}})),
      weights_{.factors = factors} {}

double Model::learn(const Batch& batch, float scale) {
  pull(batch);
  const double loss = backpropagate(batch, weights_, scale, gradients_);
  const auto squarable = [](float gradient) { return std::isfinite(gradient * gradient); };
  if (!std::isfinite(loss) || !std::ranges::all_of(gradients_.rows, squarable)) {
    throw divergence("a step overflowed");
  }
  client_.start_push(features_, batch.keys(), gradients_.rows);
  client_.start_push(bias_, {&gradients_.bias, 1});
  return loss;
}

std::vector<float> Model::predict(const Batch& batch) {
  pull(batch);
  return logits(batch, weights_);
}

void Model::keep_sample(RowReader& rows) { sample_.fill(rows, kSampleRows); }

void Model::scan(const Visit& visit) {
  for (const bool is_bias : {true, false}) {
    client_.scan(is_bias ? bias_ : features_, [&](auto keys, auto rows) {
      visit(is_bias, keys, rows);
      beat();
    });
  }
  check();  // Last, because in async mode the others train on meanwhile.
}

void Model::check() {
  throw_if_condemned();
  // No training loss has seen the last step.
  score_sample().check("a sample of the training rows");
}

void Model::check_sample_scales() { check_scales(sample_, score_sample().loss()); }

Scores Model::score_sample() {
  Scores scores;
  scores.add(sample_, predict(sample_));
  return scores;
}

void Model::condemn(std::string_view reason) {
  std::vector<float> text(reason.begin(), reason.end());
  text.resize(kVerdictLength);
  client_.assign(verdict_, kVerdictKey, text);
}

void Model::throw_if_condemned() {
  std::vector<float> text(kVerdictLength);
  client_.pull(verdict_, kVerdictKey, text);
  if (text[0] != 0) throw Spoiled(std::string(text.begin(), std::ranges::find(text, 0)));
}

void Model::pull(const Batch& batch) {
  weights_.reset(batch.keys().size());
  client_.start_pull(features_, batch.keys(), weights_.rows);
  client_.start_pull(bias_, {&weights_.bias, 1});
  client_.wait();
}

}  // namespace psrun::train

#include "train/scoring.hpp"

#include <psrun/sdk.hpp>

#include "train/checkpoint/atomic_file.hpp"
#include "train/model/fm.hpp"

namespace psrun::train {

Scores score(Model& model, const Inputs& inputs, const std::string& predictions_path,
             const std::atomic<bool>& stop) {
  Scores scores;
  if (!inputs.test) return scores;
  std::optional<AtomicFile> predictions;
  if (!predictions_path.empty()) predictions.emplace(predictions_path);
  const auto rows = inputs.test->read();
  for (Batch batch; !stop && batch.fill(*rows, kScoringBatchRows); beat()) {
    const auto logits = model.predict(batch);
    scores.add(batch, logits);
    for (size_t i = 0; predictions && i < logits.size(); ++i) {
      predictions->write_line(sigmoid(logits[i]));
    }
  }
  if (predictions) predictions->commit();
  return scores;
}

void print_scores(const Scores& scores, const Options& options, const Inputs& inputs) {
  if (scores.rows() == 0) throw std::runtime_error(inputs.test_path + " has no rows");
  if (scores.weight() == 0) {
    std::printf("no scores: %s%s\n", inputs.test_path.c_str(), kNothingToScore.c_str());
    return;
  }
  if (options.test.path.empty() && !options.generates_data()) {
    std::puts("there is no --test, so these are the training rows' scores");
  }
  std::printf("test %s\n", scores.summary().c_str());
}

}  // namespace psrun::train

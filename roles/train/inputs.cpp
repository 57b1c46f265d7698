#include "train/inputs.hpp"

#include <filesystem>

#include "train/checkpoint/atomic_file.hpp"

namespace psrun::train {
namespace {

constexpr uint64_t kGeneratedTestRows = 20'000;

Dataset training_rows(const Options& options, const Identity& self, const Storage* storage) {
  if (options.epochs == 0) return {};
  const bool per_host = options.train.per_host;
  const Share share{static_cast<uint64_t>(per_host ? self.local_index : self.index),
                    static_cast<uint64_t>(per_host ? self.local_count : self.trainer_count)};
  if (options.generates_data()) return Dataset::generated(options.rows, options.seed, share);
  Layout layout = options.layout;
  if (storage != nullptr && !storage->resumes()) layout.model = storage->saved_columns();
  return Dataset::from_files(options.train.path, share, layout);
}

void check_predictions(const std::string& path, const Options& options) {
  AtomicFile::check(path);
  for (const std::string& data : {options.train.path, options.test.path}) {
    if (data.empty()) continue;
    for (const std::string& part : list_parts(data)) {
      std::error_code ignored;
      if (!std::filesystem::equivalent(part, path, ignored)) continue;
      throw UsageError("--predictions would overwrite the data in " + part);
    }
  }
}

}  // namespace

Inputs::Inputs(const Options& options, const Identity& self, Storage* storage)
    : train(training_rows(options, self, storage)) {
  if (storage != nullptr && train.columns()) storage->accept(*train.columns());
  const DataPath& scored = options.test.path.empty() ? options.train : options.test;
  test_path = scored.path;
  test_per_host = scored.per_host && self.node_count > 1;
  if ((test_per_host ? self.local_index : self.index) != 0) return;

  if (!options.predictions.empty()) {
    predictions = options.predictions + (test_per_host ? "." + std::to_string(self.node_rank) : "");
    check_predictions(predictions, options);
  }
  Layout layout = options.layout;
  layout.scoring = true;
  layout.model = train.columns();
  if (!layout.model && storage != nullptr) layout.model = storage->saved_columns();
  // Other hosts do not see a saved model, and all must read their rows alike.
  layout.follows_model = train.columns() || !test_per_host;
  test = options.generates_data() ? Dataset::generated(kGeneratedTestRows, ~options.seed, {})
                                  : Dataset::from_files(test_path, {}, layout);
  if (test->rows() == 0 && !test_per_host) throw std::runtime_error(test_path + " has no rows");
  if (test->rows() > 0 && test->weight() == 0 && predictions.empty() && !test_per_host) {
    throw std::runtime_error(test_path + kNothingToScore + ", or give --predictions");
  }
}

void Inputs::describe() const {
  if (const Columns columns = train.columns().value_or(Columns()); columns.hashed) {
    std::printf("the label is %s, and %zu columns are features\n", columns.label.c_str(),
                columns.features.size());
  }
  const std::string& doubt = train.doubt().empty() && test ? test->doubt() : train.doubt();
  if (!doubt.empty()) std::fprintf(stderr, "warning: %s\n", doubt.c_str());
}

}  // namespace psrun::train

#include "train/inputs.hpp"

#include <filesystem>

#include "train/atomic_file.hpp"
#include "train/libsvm.hpp"

namespace psrun::train {
namespace {

constexpr uint64_t kGeneratedTestRows = 20'000;

Dataset training_rows(const Options& options, const Identity& self) {
  if (options.epochs == 0) return {};
  const bool per_host = options.train.per_host;
  const Share share{static_cast<uint64_t>(per_host ? self.local_index : self.index),
                    static_cast<uint64_t>(per_host ? self.local_count : self.trainer_count)};
  if (options.generates_data()) return Dataset::generated(options.rows, options.seed, share);
  return Dataset::from_files(options.train.path, share);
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

Inputs::Inputs(const Options& options, const Identity& self) : train(training_rows(options, self)) {
  const DataPath& scored = options.test.path.empty() ? options.train : options.test;
  test_path = scored.path;
  test_per_host = scored.per_host && self.node_count > 1;
  if ((test_per_host ? self.local_index : self.index) != 0) return;

  if (!options.predictions.empty()) {
    predictions = options.predictions + (test_per_host ? "." + std::to_string(self.node_rank) : "");
    check_predictions(predictions, options);
  }
  test = options.generates_data() ? Dataset::generated(kGeneratedTestRows, ~options.seed, {})
                                  : Dataset::from_files(test_path, {});
  if (test->rows() == 0 && !test_per_host) throw std::runtime_error(test_path + " has no rows");
}

}  // namespace psrun::train

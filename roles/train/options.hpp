#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <psrun/ps/client.hpp>

#include "train/data/layout.hpp"

namespace psrun::train {

enum class Kind { kLr, kFm };

struct DataPath {
  std::string path;
  bool per_host = false;  // Each host has other rows there.
};

struct Options {
  DataPath train;
  DataPath test;
  Layout layout;
  uint64_t rows = 50'000;
  bool rows_given = false;
  uint64_t epochs = 5;
  uint32_t batch_size = 0;
  uint64_t seed = 1;
  ps::Mode mode = ps::Mode::kSync;
  ps::Optimizer optimizer{.learning_rate = 0.1F, .l2 = 1e-4F};
  std::optional<Kind> model;  // Left out, these two follow a loaded model.
  std::optional<uint32_t> factors;
  std::string model_dir;
  std::string checkpoint_dir;
  std::string init_model;
  std::string predictions;
  bool help = false;
  std::vector<std::string> warnings;

  bool generates_data() const { return train.path.empty() && test.path.empty(); }
  bool saves() const { return !model_dir.empty() || !checkpoint_dir.empty(); }
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

extern const char* const kUsage;

// On SageMaker, its channels and folders are the defaults and unknown flags are only warnings.
Options parse_options(std::span<const std::string> arguments, int trainers);

}  // namespace psrun::train

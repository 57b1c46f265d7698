// Which program the roles run, and in which folder.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

struct Entry {
  Strings program;
  std::string folder;    ///< Empty: where psrun was started.
  bool guessed = false;  ///< Nobody named it, so a job file knows better.
};

/// Whether a toolkit or ModelTrainer has started psrun, as opposed to SageMaker itself.
bool in_script_mode(const Environment& environment);

/// `named` is the hyperparameter psrun_program, or empty. Throws Error if the code is missing.
Entry choose_entry(const Config& config, const PlatformQuery& query, const std::string& named);

}  // namespace psrun::sagemaker

// Hyperparameters as a script's arguments, and as psrun's own flags.
#pragma once

#include "planner/settings.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

/// Decoded, and less those that the toolkit withholds from a script.
Value user_hyperparameters(const Config& config);

/// The `sagemaker_*` ones that the toolkit does not consume itself.
Value framework_parameters(const Config& config);

/// What a role gets: the toolkit's arguments or ModelTrainer's, less the `psrun_*` ones. Throws a
/// usage error.
Strings role_arguments(const Config& config);

/// `words` without their own copy of the arguments, which a shell may have mangled.
Strings without_toolkit_arguments(Strings words, const Config& config);

/// In a tuning job, gives `model_dir` a folder for this trial, as the TensorFlow toolkit does.
Config with_trial_folder(Config config, const Environment& environment);

/// The `psrun_*` ones, by the rest of their names. Throws a usage error.
FlagValues psrun_flags(const Config& config);

}  // namespace psrun::sagemaker

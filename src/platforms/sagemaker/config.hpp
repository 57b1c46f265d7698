// What SageMaker tells a host about its job.
#pragma once

#include <map>

#include "base/environment.hpp"
#include "platforms/sagemaker/python_value.hpp"

namespace psrun::sagemaker {

constexpr const char* kOptMl = "/opt/ml";

struct Config {
  std::string base;                       ///< /opt/ml, or what stands in for it.
  Value resources = Value::dict();        ///< resourceconfig.json
  Value hyperparameters = Value::dict();  ///< hyperparameters.json, values still encoded.
  Value channels = Value::dict();         ///< inputdataconfig.json
  bool model_trainer = false;  ///< The SDK's ModelTrainer runs the job, and not a toolkit.
  std::string tree;            ///< In a rehearsal, where `base` is for those outside it.
  std::string checkpoints;     ///< The folder that checkpointconfig.json names, if any.

  std::string current_host() const { return resources["current_host"].text; }
  Value hyperparameter(std::string_view name) const { return decoded(hyperparameters[name]); }

  /// In rank order, which is the same on every host whatever the order in its file.
  Strings hosts() const;
  std::map<std::string, Strings> groups() const;
};

bool under_model_trainer(const Environment& environment);
std::string base_folder(const Environment& environment);
bool has_config(const Environment& environment);

/// From the files or, where one is missing, from the toolkit's variables. Throws a usage error.
Config read_config(const Environment& environment);

/// Throws Error.
void write_config(const Config& config);

}  // namespace psrun::sagemaker

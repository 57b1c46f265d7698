#include "train/sagemaker.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

namespace psrun::train {
namespace {

namespace fs = std::filesystem;

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string channel(std::string name) {
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return variable("SM_CHANNEL_" + name);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  std::error_code ignored;
  const fs::path relative = fs::relative(path, folder, ignored);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

bool on_sagemaker() { return !variable("SM_MODEL_DIR").empty() || !variable("SM_HOSTS").empty(); }

std::string some_data_channel() {
  const auto names = nlohmann::json::parse(variable("SM_CHANNELS"), nullptr, false);
  for (const auto& name : names.is_array() ? names : nlohmann::json::array()) {
    // ModelTrainer adds the first two, and an Estimator's model_uri the third.
    if (name.is_string() && name != "code" && name != "sm_drivers" && name != "model") return name;
  }
  return "";
}

void use_sagemaker_defaults(Options& options) {
  // "training" is the name that the SageMaker SDK gives to a lone input.
  options.train.path = channel(channel("train").empty() ? "training" : "train");
  options.test.path = channel("test");
  options.model_dir = variable("SM_MODEL_DIR");
  if (options.model_dir.empty()) return;
  const fs::path checkpoints = (fs::path(options.model_dir) / "../checkpoints").lexically_normal();
  if (fs::is_directory(checkpoints)) options.checkpoint_dir = checkpoints;
  if (!variable("PSRUN_CHECKPOINT_DIR").empty())
    options.checkpoint_dir = variable("PSRUN_CHECKPOINT_DIR");
}

bool is_sharded(const std::string& path) {
  const std::string text = variable("SM_INPUT_DATA_CONFIG");
  if (text.empty() || path.empty()) return false;
  const auto channels = nlohmann::json::parse(text, nullptr, false);
  if (!channels.is_object()) throw UsageError("SM_INPUT_DATA_CONFIG is not a JSON object");
  for (const auto& [name, settings] : channels.items()) {
    const auto type = settings.find("S3DistributionType");
    if (type == settings.end() || *type != "ShardedByS3Key") continue;
    if (is_within(path, channel(name))) return true;
  }
  return false;
}

}  // namespace psrun::train

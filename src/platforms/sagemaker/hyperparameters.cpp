#include "platforms/sagemaker/hyperparameters.hpp"

#include "base/error.hpp"
#include "platforms/sagemaker/unicode.hpp"

namespace psrun::sagemaker {
namespace {

constexpr std::string_view kOwnPrefix = "psrun_";

bool consumed_by_toolkit(const std::string& name) {
  return has(
      {"sagemaker_program", "sagemaker_submit_directory", "sagemaker_region",
       "sagemaker_enable_cloudwatch_metrics", "sagemaker_container_log_level", "sagemaker_job_name",
       "sagemaker_s3_output", "default_user_module_name", "_tuning_objective_metric"},
      name);
}

Value decoded_part(const Config& config, bool with_prefix) {
  Value part = Value::dict();
  for (const std::string& name : config.hyperparameters.keys) {
    if (consumed_by_toolkit(name) || name.starts_with("sagemaker_") != with_prefix) continue;
    part.set(name, config.hyperparameter(name));
  }
  return part;
}

std::string option_word(const std::string& name) {
  if (name.empty()) return "";
  return cat(code_points(name).size() == 1 ? "-" : "--", name);
}

std::string value_word(const Value& value) {
  if (!value.is(Value::Kind::kDict)) return value.text_or("");
  Strings pairs;
  for (const std::size_t i : value.sorted_positions()) {
    pairs.push_back(cat(value.keys[i], "=", str(value.items[i])));
  }
  return join(pairs, ",");
}

struct Argument {
  std::string name, option, value;
};

std::vector<Argument> toolkit_spelling(const Config& config) {
  const Value parameters = user_hyperparameters(config);
  std::vector<Argument> spelled;
  for (const std::size_t i : parameters.sorted_positions()) {
    const std::string& name = parameters.keys[i];
    spelled.push_back({name, option_word(name), value_word(parameters.items[i])});
  }
  return spelled;
}

std::vector<Argument> model_trainer_spelling(const Config& config) {
  std::vector<Argument> spelled;
  for (const std::string& name : config.hyperparameters.keys) {
    // It decodes once for SM_HPS, and again for the arguments.
    const Value value = decoded(config.hyperparameter(name));
    spelled.push_back(
        {name, "--" + name, value.is(Value::Kind::kString) ? value.text : plain_dumps(value)});
  }
  return spelled;
}

Strings arguments(const Config& config, bool with_own) {
  Strings words;
  for (const auto& [name, option, value] :
       config.model_trainer ? model_trainer_spelling(config) : toolkit_spelling(config)) {
    if (!with_own && name.starts_with(kOwnPrefix)) continue;
    words.insert(words.end(), {option, value});
    if ((name + value).find('\0') != std::string::npos) {
      throw usage_error(cat("the hyperparameter ", printable(name, 80), " holds a NUL character, ",
                            "which no argument or variable can; remove it"));
    }
  }
  return words;
}

/// What is left of a word however many shells have read it.
std::string squeezed(std::string word) {
  std::erase_if(word, [](char c) { return contains(" \t\n'\"\\", std::string_view(&c, 1)); });
  return word;
}

std::string flag_value(const std::string& name, const Value& written) {
  const Value value = decoded(written);
  const bool several = value.is(Value::Kind::kList) && name == "psrun_env";
  if (value.is(Value::Kind::kDict) || several) {
    throw usage_error(cat("the hyperparameter ", printable(name, 80), " takes one plain value",
                          name == "psrun_env" ? "; set several in the job's environment" : ""));
  }
  if (value.is(Value::Kind::kList)) return join(value.texts(), ",");
  if (value.is(Value::Kind::kBool)) return dumps(value);
  // As written: to Python, the job id 12e345 would be `inf`.
  return value.is(Value::Kind::kNumber) ? std::string(trim(written.text)) : value.text;
}

}  // namespace

Value user_hyperparameters(const Config& config) { return decoded_part(config, false); }

Value framework_parameters(const Config& config) { return decoded_part(config, true); }

Strings role_arguments(const Config& config) { return arguments(config, false); }

Strings without_toolkit_arguments(Strings words, const Config& config) {
  const Strings original = arguments(config, true);
  if (original.empty()) return words;
  const std::string wanted = squeezed(join(original, ""));
  for (auto first = words.begin(); first != words.end(); ++first) {
    if (*first != original.front()) continue;
    std::string seen;
    auto last = first;
    while (last != words.end() && seen.size() < wanted.size()) seen += squeezed(*last++);
    if (seen != wanted) continue;
    if (last != words.end() && last->empty() && original.back().empty()) ++last;
    words.erase(first, last);
    break;
  }
  return words;
}

Config with_trial_folder(Config config, const Environment& environment) {
  const Value folder = config.hyperparameter("model_dir");
  const std::string job = value_or(environment, "TRAINING_JOB_NAME");
  const bool tuned = has(config.hyperparameters.keys, "_tuning_objective_metric");
  const bool other_toolkit =
      config.model_trainer ||
      !contains(value_or(environment, "SAGEMAKER_TRAINING_MODULE", "tensorflow"), "tensorflow");
  const bool shared = folder.is(Value::Kind::kString) && !folder.text.empty() &&
                      !folder.text.starts_with("/opt/ml") && !folder.text.starts_with(config.base);
  if (tuned && shared && !other_toolkit && !job.empty())
    config.hyperparameters.set("model_dir", Value::string(cat(folder.text, "/", job, "/model")));
  return config;
}

FlagValues psrun_flags(const Config& config) {
  FlagValues flags;
  for (const std::string& name : config.hyperparameters.keys) {
    if (!name.starts_with(kOwnPrefix) || config.hyperparameter(name).is(Value::Kind::kNone))
      continue;
    flags[replace_all(name.substr(kOwnPrefix.size()), "-", "_")] =
        flag_value(name, config.hyperparameters[name]);
  }
  return flags;
}

}  // namespace psrun::sagemaker

#include "platforms/sagemaker/entry.hpp"

#include "base/files.hpp"
#include "platforms/sagemaker/hyperparameters.hpp"
#include "platforms/sagemaker/variables.hpp"

namespace psrun::sagemaker {
namespace {

bool lies_in(const std::string& folder, const std::string& name) {
  const std::string path = name.starts_with('/') ? name : cat(folder, "/", name);
  return is_regular_file(path) || is_regular_file(path + ".py");
}

std::string submitted_code(const Config& config, const Environment& environment) {
  return config.hyperparameter("sagemaker_submit_directory")
      .text_or(value_or(environment, "SAGEMAKER_SUBMIT_DIRECTORY"));
}

/// The code folder that holds the program. Empty if none does.
std::string code_folder(const Config& config, const Environment& environment,
                        const std::string& name) {
  const std::string submitted = replace_all(submitted_code(config, environment), "file://", "");
  for (const std::string& folder : {config.base + "/code", submitted}) {
    if (exists(folder) && lies_in(folder, name)) return folder;
  }
  return "";
}

Error missing_script(const Config& config, const Environment& environment,
                     const std::string& name) {
  const std::string submitted = submitted_code(config, environment);
  const std::string script = shell_quote(printable(name, 200));
  if (!submitted.starts_with("s3://")) {
    return {kExitNotFound, cat("the job's program ", script, " is not in ", config.base, "/code; ",
                               "correct sagemaker_program, or name a program after psrun's flags")};
  }
  return {
      kExitNotFound,
      cat("the job's program ", script, " is only in S3 (", printable(submitted, 300), "), ",
          "and psrun downloads nothing. Copy the code into the image and name it in ENTRYPOINT, ",
          "or use script mode, where SageMaker's toolkit fetches it and starts psrun_entry.py")};
}

Entry named_by_job(const Config& config, const Environment& environment, const std::string& name) {
  const std::string folder = code_folder(config, environment, name);
  if (folder.empty() && !lies_in(".", name)) throw missing_script(config, environment, name);
  return {{name}, folder};
}

/// The toolkit has entered the code folder and added no `train`, and sagemaker_program is the
/// script that started psrun.
Entry script_mode_entry(const Config& config, const PlatformQuery& query,
                        const std::string& named) {
  // Which toolkit it is may be unknown, and with that whether it has changed model_dir.
  Strings words = without_toolkit_arguments(without_toolkit_arguments(query.program, config),
                                            with_trial_folder(config, query.environment));
  if (!named.empty()) words = {named};
  const bool guessed = words.empty();
  if (guessed) words = {"train"};
  // `train` on PATH is the toolkit itself.
  if (words[0] == "train" && !lies_in(".", "train")) words[0] = bundled_folder() + "/train";
  return {words, "", guessed};
}

/// As opposed to the job's `command`, which ModelTrainer prefers when it has both.
bool started_by_entry_script(const Config& config, const PlatformQuery& query,
                             const std::string& script) {
  const auto text = read_file(config.base + "/input/data/sm_drivers/sourcecode.json", 1 << 20);
  if (const auto source = loads(text.value_or(""))) return !(*source)["command"].truthy();
  return base_name(script) == "psrun_entry.py" ||
         without_toolkit_arguments(query.program, config) != query.program;
}

Entry model_trainer_entry(const Config& config, const PlatformQuery& query,
                          const std::string& named) {
  const std::string script = value_or(query.environment, "SM_ENTRY_SCRIPT");
  const Strings words = without_toolkit_arguments(query.program, config);
  const bool unnamed = named.empty() && (words.empty() || words == Strings{"train"});
  // With `command` alone, it writes Python's None as JSON.
  if (!unnamed || script.empty() || script == "null")
    return script_mode_entry(config, query, named);
  const std::string shown = cat("SM_ENTRY_SCRIPT (", shell_quote(printable(script, 200)), ")");
  // Running the script that has started psrun would start psrun again, without end.
  const bool is_role = query.environment.contains("PSRUN_NAME");
  if (is_role || started_by_entry_script(config, query, script)) {
    if (!is_role && !words.empty()) return script_mode_entry(config, query, named);
    if (!is_role && query.flags.has("config")) return {};
    throw usage_error(cat(shown, " starts psrun, but nothing names the roles' program; set the ",
                          "hyperparameter psrun_program, or name it after psrun's flags"));
  }
  const std::string folder =
      value_or(query.environment, "SM_SOURCE_DIR", config.base + "/input/data/code");
  if (lies_in(folder, script)) return {{script}, folder};
  if (lies_in(".", script)) return {{script}};
  throw Error(kExitNotFound,
              cat(shown, " is not in ", shell_quote(folder), "; correct entry_script"));
}

}  // namespace

bool in_script_mode(const Environment& environment) {
  return environment.contains("SM_TRAINING_ENV") || environment.contains("SM_USER_ENTRY_POINT") ||
         under_model_trainer(environment);
}

Entry choose_entry(const Config& config, const PlatformQuery& query, const std::string& named) {
  const Environment& environment = query.environment;
  if (config.model_trainer) return model_trainer_entry(config, query, named);
  if (in_script_mode(environment)) return script_mode_entry(config, query, named);

  Strings words = query.program;
  if (!words.empty() && words.back() == "train" && words != Strings{"-m", "train"})
    words.pop_back();
  if (!named.empty()) words = {named};
  if (const Value script = entry_point(config, environment); words.empty() && script.truthy()) {
    return named_by_job(config, environment, str(script));
  }
  const bool guessed = words.empty();
  if (guessed) words = {"train"};
  return {words, lies_in(".", words[0]) ? "" : code_folder(config, environment, words[0]), guessed};
}

}  // namespace psrun::sagemaker

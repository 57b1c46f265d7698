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
  Strings words = named.empty() ? without_toolkit_arguments(query.program, config) : Strings{named};
  const bool guessed = words.empty();
  if (guessed) words = {"train"};
  // `train` on PATH is the toolkit itself.
  if (words[0] == "train" && !lies_in(".", "train")) words[0] = bundled_folder() + "/train";
  return {words, "", guessed};
}

}  // namespace

bool in_script_mode(const Environment& environment) {
  return environment.contains("SM_TRAINING_ENV") || environment.contains("SM_USER_ENTRY_POINT");
}

Entry choose_entry(const Config& config, const PlatformQuery& query, const std::string& named) {
  const Environment& environment = query.environment;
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

#include "platforms/sagemaker/config.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "platforms/query.hpp"

namespace psrun::sagemaker {
namespace {

/// SageMaker's own limits allow a quarter of this.
constexpr std::size_t kMaxFileBytes = 1 << 20;

constexpr const char* kResources = "/input/config/resourceconfig.json";
constexpr const char* kHyperparameters = "/input/config/hyperparameters.json";
constexpr const char* kCheckpoints = "/input/config/checkpointconfig.json";
constexpr const char* kChannels = "/input/config/inputdataconfig.json";

Value parse(const std::string& text, const std::string& source) {
  std::size_t offset = 0;
  std::optional<Value> value = loads(text, &offset);
  if (trim(text).empty()) throw usage_error(source + " is empty; it must hold JSON, if only {}");
  if (!value) {
    const auto line = std::ranges::count(text.substr(0, offset), '\n') + 1;
    throw usage_error(cat(source, " is not valid JSON: correct line ", line, ", near '",
                          printable(text.substr(offset), 20), "'"));
  }
  return *value;
}

Value parse_object(const std::string& text, const std::string& source) {
  Value value = parse(text, source);
  if (!value.is(Value::Kind::kDict)) throw usage_error(source + " must hold a JSON object");
  return value;
}

Value read_object(const std::string& path, const Environment& environment,
                  const std::string& variable) {
  if (!exists(path)) return parse_object(value_or(environment, variable, "{}"), variable);
  return parse_object(read_user_text(path, "SageMaker file", kMaxFileBytes), path);
}

bool has_host_variables(const Environment& environment) {
  return !value_or(environment, "SM_HOSTS").empty() &&
         !value_or(environment, "SM_CURRENT_HOST").empty();
}

void add_host_variables(const Environment& environment, Value& resources) {
  resources.set("hosts", parse(environment.at("SM_HOSTS"), "SM_HOSTS"));
  resources.set("current_host", Value::string(environment.at("SM_CURRENT_HOST")));
  const std::string interface = value_or(environment, "SM_NETWORK_INTERFACE_NAME");
  if (!interface.empty()) resources.set("network_interface_name", Value::string(interface));
}

void check_hosts(const Config& config, const std::string& source) {
  const Value& listed = config.resources["hosts"];
  const auto is_name = [](const Value& host) {
    return host.is(Value::Kind::kString) && is_host_name(host.text);
  };
  if (!listed.is(Value::Kind::kList) || !std::ranges::all_of(listed.items, is_name)) {
    throw usage_error(source + ": `hosts` must be a list of host names");
  }
  const Strings hosts = config.hosts();
  if (const auto twice = std::ranges::adjacent_find(hosts); twice != hosts.end()) {
    throw usage_error(cat(source, ": `hosts` lists ", *twice, " twice"));
  }
  if (!is_name(config.resources["current_host"]) || !has(hosts, config.current_host())) {
    throw usage_error(cat(source, ": `current_host` must be one of `hosts` (", abridged(hosts),
                          "), not ", printable(dumps(config.resources["current_host"]), 80)));
  }
}

}  // namespace

Strings Config::hosts() const {
  Strings names = resources["hosts"].texts();
  std::ranges::sort(names);
  return names;
}

std::map<std::string, Strings> Config::groups() const {
  std::map<std::string, Strings> result;
  for (const Value& group : resources["instance_groups"].items) {
    std::ranges::sort(result[group["instance_group_name"].text] = group["hosts"].texts());
  }
  return result;
}

bool under_model_trainer(const Environment& environment) {
  return environment.contains("SM_ENTRY_SCRIPT");
}

std::string base_folder(const Environment& environment) {
  std::string base = value_or(environment, "SAGEMAKER_BASE_DIR");
  while (base.size() > 1 && base.ends_with('/')) base.pop_back();
  return base.empty() ? kOptMl : absolute_path(base);
}

bool has_config(const Environment& environment) {
  return exists(base_folder(environment) + kResources) || has_host_variables(environment);
}

Config read_config(const Environment& environment) {
  Config config{.base = base_folder(environment),
                .model_trainer = under_model_trainer(environment)};
  const std::string resources = config.base + kResources;
  if (!has_config(environment)) {
    throw usage_error(cat("this is not a SageMaker host: there is no ", resources,
                          ". Set SAGEMAKER_BASE_DIR, or rehearse a job with --local_nodes N"));
  }
  config.resources = read_object(resources, environment, "SM_RESOURCE_CONFIG");
  if (!exists(resources)) add_host_variables(environment, config.resources);
  check_hosts(config, exists(resources) ? resources : "SM_HOSTS and SM_CURRENT_HOST");

  config.checkpoints = read_object(config.base + kCheckpoints, {}, "")["LocalPath"].text_or("");
  config.channels = read_object(config.base + kChannels, environment, "SM_INPUT_DATA_CONFIG");
  config.hyperparameters = read_object(config.base + kHyperparameters, environment, "SM_HPS");
  if (!exists(config.base + kHyperparameters)) {
    // SM_HPS has been decoded already, and the string "1.10" must stay one.
    for (Value& value : config.hyperparameters.items) value = Value::string(dumps(value));
  }
  return config;
}

void write_config(const Config& config) {
  const auto write = [&](const char* name, const Value& content) {
    const std::string path = config.tree + name;
    if (!make_folders(parent_folder(path)) || !write_file_atomically(path, dumps(content) + "\n")) {
      throw system_error("write " + shell_quote(path));
    }
  };
  write(kResources, config.resources);
  write(kHyperparameters, config.hyperparameters);
  write(kChannels, config.channels);
}

}  // namespace psrun::sagemaker

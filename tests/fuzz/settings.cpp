// What users and platforms write to describe a job.

#include <algorithm>

#include "cli/command_line.hpp"
#include "cli/dry_run.hpp"
#include "cli/launch_settings.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"
#include "platforms/sagemaker/distribution.hpp"
#include "platforms/sagemaker/hyperparameters.hpp"
#include "platforms/sagemaker/variables.hpp"
#include "platforms/slurm/allocation.hpp"
#include "platforms/slurm/node_list.hpp"
#include "platforms/ssh/host_file.hpp"

namespace psrun::fuzz {
namespace {

/// An Error is the only right way to refuse.
template <typename Work>
bool accepted(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    return false;
  }
  return true;
}

void plan_job(const Settings& settings, const JobFile& file, const Strings& program) {
  LaunchConfig launch{.machine = {.gpus = {"0", "1"}}};
  read_launch(settings, file, program, launch);
  // The plan of a large job is rightly large, and would only slow the search.
  const auto small = [](const RoleSpec& role) { return role.count.number <= 8; };
  if (launch.spec.cluster.node_count <= 4 && std::ranges::all_of(launch.spec.roles, small)) {
    format_dry_run(launch);
  }
}

}  // namespace

/// One word a line.
bool flags(std::string_view input) {
  return accepted([&] { plan_job(parse_command_line(split(input, '\n')).settings, {}, {"true"}); });
}

bool job_file(std::string_view input) {
  return accepted([&] {
    Settings settings;
    const JobFile file = read_job_file(MemoryFile(input).path(), settings);
    plan_job(settings, file, {"true"});
  });
}

bool host_file(std::string_view input) {
  return accepted([&] {
    for (const ssh::Host& host : ssh::read_host_file(MemoryFile(input).path()).hosts) {
      promise(is_host_name(host.name) && !host.user.starts_with('-'), "no host is an option");
    }
  });
}

/// A node list, or anything else that Slurm says of a job.
bool slurm_nodes(std::string_view input) {
  promise(slurm::expand_counts(input).size() <= kMaxNodes, "counts are bounded");
  slurm::fatal_batch_signal(input);
  return accepted([&] {
    slurm::gpus_by_node(input, "1");
    promise(std::ranges::all_of(slurm::expand_node_list(input), is_host_name), "all are names");
  });
}

/// The three files, with a form feed between them.
bool sagemaker_files(std::string_view input) {
  Strings files = split(input, '\f');
  files.resize(3, "{}");
  if (const auto value = sagemaker::loads(files[1])) {
    const auto again = sagemaker::loads(dumps(*value));
    promise(again.has_value(), "what is written can be read");
  }
  const Environment environment = {
      {"SAGEMAKER_BASE_DIR", "/nowhere"}, {"SM_HOSTS", R"(["algo-1","algo-2"])"},
      {"SM_CURRENT_HOST", "algo-1"},      {"SM_RESOURCE_CONFIG", files[0]},
      {"SM_INPUT_DATA_CONFIG", files[2]},
  };
  return accepted([&] {
    sagemaker::Config config = sagemaker::read_config(environment);
    config.hyperparameters = sagemaker::loads(files[1]).value_or(sagemaker::Value());
    if (!config.hyperparameters.is(sagemaker::Value::Kind::kDict)) throw usage_error("no object");
    config.groups();
    psrun_flags(config);
    without_toolkit_arguments(role_arguments(config), config);
    toolkit_variables(config, {environment});
    Platform platform;
    follow_distribution(config, {environment}, platform);
    config.model_trainer = true;
    role_arguments(config);
  });
}

}  // namespace psrun::fuzz

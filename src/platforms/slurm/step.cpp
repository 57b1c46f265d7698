#include "platforms/slurm/step.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/command_words.hpp"
#include "platforms/query.hpp"

namespace psrun::slurm {
namespace {

constexpr std::string_view kKeptPrefix = "PSRUN_BATCH_";

/// srun reads these as its options, and would give the step one task's share or refuse it.
bool narrows_step(const std::string& name) {
  return has(
      {"SLURM_CPUS_PER_GPU", "SLURM_CPUS_PER_TASK", "SLURM_DISTRIBUTION", "SLURM_EXACT",
       "SLURM_GPUS", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND",
       "SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_SOCKET",
       "SLURM_NTASKS_PER_TRES", "SLURM_TRES_BIND", "SLURM_TRES_PER_TASK", "SRUN_CPUS_PER_TASK"},
      name);
}

bool describes_tasks(const std::string& name) {
  return has({"SLURM_HET_SIZE", "SLURM_JOB_NODELIST", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE",
              "SLURM_TASKS_PER_NODE"},
             name);
}

/// A step that names no GPU gets the job's own request, which is right only if that is for a node.
bool must_name_gpus(const Environment& batch, const Component& component) {
  const Strings requests = {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET",
                            "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES"};
  const auto given = [&](const std::string& name) {
    return batch.contains(name + component.suffix);
  };
  return std::ranges::any_of(requests, given) ||
         contains(value_or(batch, "SLURM_TRES_PER_TASK" + component.suffix), "gpu");
}

/// For each node. Empty if the step need not name them, or if they are not known.
std::vector<int> gpus_of(const Component& component, bool first, const Environment& batch) {
  if (!must_name_gpus(batch, component)) return {};
  const std::string job = value_or(batch, "SLURM_JOB_ID" + component.suffix);
  std::vector<int> gpus =
      gpus_by_node(output_of({"scontrol", "--oneliner", "--details", "show", "job", job}), job);
  // The variable is for the batch script's own node.
  return gpus.empty() && first ? expand_counts(value_or(batch, "SLURM_GPUS_ON_NODE")) : gpus;
}

Strings resource_options(const std::vector<int>& gpus) {
  if (gpus.empty() || std::ranges::max(gpus) == 0) return {"--overlap"};
  if (std::ranges::min(gpus) == std::ranges::max(gpus))
    return {"--overlap", cat("--gpus-per-node=", gpus.front())};
  // Slurm 22.05 refuses a total beside --overlap.
  return {cat("--gpus=", std::accumulate(gpus.begin(), gpus.end(), 0))};
}

void refuse_shared_nodes(const std::vector<Component>& components) {
  std::set<std::string> seen;
  for (const Component& component : components) {
    for (const std::string& node : component.nodes) {
      if (seen.insert(node).second) continue;
      throw usage_error(cat("two components of this heterogeneous job share the node ", node,
                            ", but psrun runs once on a node; ask for --exclusive nodes, or keep "
                            "to the first component with --nnodes ",
                            components.front().nodes.size()));
    }
  }
}

}  // namespace

Strings srun_for(const std::vector<Component>& components, const PlatformQuery& query) {
  refuse_shared_nodes(components);
  const Strings extra = split_command(query.flags.text("srun_options"), "--srun_options", "");
  if (!extra.empty() && !extra.front().starts_with('-')) {
    throw query.flags.expected("srun_options", "options of srun, such as '--auto-resume=1'");
  }
  const bool own_gpus = std::ranges::any_of(extra, [](const std::string& word) {
    return word.starts_with("--gpus") || word.starts_with("--gres=") || word == "--gres" ||
           word.starts_with("-G");
  });
  Strings command = {"srun"};
  for (const Component& component : components) {
    const bool first = &component == components.data();
    if (!first) command.emplace_back(":");
    const std::size_t nodes = component.nodes.size();
    command.insert(command.end(), {cat("--nodes=", nodes), cat("--ntasks=", nodes),
                                   "--ntasks-per-node=1", "--cpu-bind=none", "--kill-on-bad-exit=0",
                                   "--wait=0", "--export=ALL", "--input=none"});
    const Strings resources = resource_options(
        own_gpus ? std::vector<int>() : gpus_of(component, first, query.environment));
    command.insert(command.end(), resources.begin(), resources.end());
    command.insert(command.end(), extra.begin(), extra.end());
  }
  return command;
}

Environment step_environment(const Environment& batch) {
  Environment step;
  for (const auto& [name, value] : batch) {
    const std::string plain =
        name.substr(0, std::min(name.find("_HET_GROUP_"), name.find("_PACK_GROUP_")));
    if (!narrows_step(plain)) step.emplace(name, value);
    if (narrows_step(plain) || describes_tasks(plain)) step[cat(kKeptPrefix, name)] = value;
  }
  return step;
}

Environment batch_variables(const Environment& step) {
  Environment batch;
  for (const auto& [name, value] : step) {
    if (name.starts_with(kKeptPrefix)) batch[name.substr(kKeptPrefix.size())] = value;
  }
  return batch;
}

}  // namespace psrun::slurm

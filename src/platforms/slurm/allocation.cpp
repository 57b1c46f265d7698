#include "platforms/slurm/allocation.hpp"

#include <algorithm>

#include "planner/job_spec.hpp"
#include "platforms/slurm/node_list.hpp"

namespace psrun::slurm {
namespace {

/// 0 for anything but a number that a node could have.
int small_number(std::string_view text) {
  const std::int64_t number = parse_integer(text).value_or(0);
  return number >= 0 && number <= kMaxNodes ? static_cast<int>(number) : 0;
}

/// In `gpu:a100:2(IDX:0,3),nic:1(IDX:0)`.
int gpus_in(std::string_view resources) {
  int gpus = 0;
  for (const std::string& entry : split(resources, ',')) {
    if (entry.starts_with("gpu:"))
      gpus += small_number(split(entry.substr(0, entry.find('(')), ':').back());
  }
  return gpus;
}

}  // namespace

std::vector<Component> components_of(const Environment& batch) {
  std::vector<Component> components;
  const auto add = [&](const std::string& suffix) {
    const std::string list = value_or(batch, "SLURM_JOB_NODELIST" + suffix);
    components.push_back({suffix, list, expand_node_list(list)});
  };
  for (int i = 0; i < small_number(value_or(batch, "SLURM_HET_SIZE")); ++i)
    add(cat("_HET_GROUP_", i));
  if (components.empty()) add("");
  return components;
}

std::vector<int> expand_counts(std::string_view list) {
  std::vector<int> counts;
  for (const std::string& entry : split(list, ',')) {
    const Strings parts = split(replace_all(replace_all(entry, "(x", " "), ")", ""), ' ');
    const int count = small_number(parts.front());
    const int times = parts.size() == 2 ? small_number(parts.back()) : 1;
    if (parts.size() > 2 || count == 0 || times == 0 || counts.size() + times > kMaxNodes)
      return {};
    counts.insert(counts.end(), times, count);
  }
  return counts;
}

std::map<std::string, int> tasks_by_node(const Environment& batch) {
  std::map<std::string, int> tasks;
  for (const Component& component : components_of(batch)) {
    // Without a request, Slurm lists a task for each CPU there.
    const bool asked = batch.contains("SLURM_NTASKS" + component.suffix) ||
                       batch.contains("SLURM_NTASKS_PER_NODE" + component.suffix);
    const std::vector<int> counts =
        expand_counts(value_or(batch, "SLURM_TASKS_PER_NODE" + component.suffix));
    if (!asked || counts.size() != component.nodes.size()) continue;
    for (std::size_t i = 0; i < counts.size(); ++i) tasks[component.nodes[i]] = counts[i];
  }
  return tasks;
}

std::vector<int> gpus_by_node(std::string_view details, const std::string& job) {
  std::vector<int> gpus;
  // The id of an array or a heterogeneous job also brings up its other members.
  for (const std::string& line : split(details, '\n')) {
    if (!line.starts_with(cat("JobId=", job, " "))) continue;
    std::string nodes;
    for (const std::string& field : split(line, ' ')) {
      const std::string value = field.substr(field.find('=') + 1);
      if (field.starts_with("Nodes=")) nodes = value;
      if (!field.starts_with("GRES=") || nodes.empty()) continue;
      gpus.insert(gpus.end(), expand_node_list(std::exchange(nodes, "")).size(), gpus_in(value));
    }
  }
  return gpus;
}

std::string fatal_batch_signal(std::string_view script) {
  for (const std::string& line : split(script, '\n')) {
    if (!line.starts_with("#SBATCH")) continue;
    std::string options = line.substr(0, line.find('#', 1));
    std::erase_if(options, [](char c) { return c == '"' || c == '\''; });
    const Strings words = split_list(replace_all(replace_all(options, "=", " "), "\t", " "), ' ');
    const auto flag = std::ranges::find(words, "--signal");
    if (words.end() - flag < 2) continue;
    const Strings parts = split(upper(split(flag[1], '@').front()), ':');
    const bool passed_on = has({"USR1", "USR2", "10", "12"}, replace_all(parts.back(), "SIG", ""));
    if (parts.size() == 2 && contains(parts.front(), "B") && !passed_on) return flag[1];
  }
  return "";
}

}  // namespace psrun::slurm

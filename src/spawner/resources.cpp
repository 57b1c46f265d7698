#include "spawner/resources.hpp"

#include <sched.h>

#include <algorithm>

#include "base/files.hpp"

namespace psrun {
namespace {

/// This process's cgroup folder and those above it, innermost first. In a container the inner ones
/// may not exist: the mount's top is then the container's own cgroup.
Strings cgroup_folders(const std::string& root, const std::string& controller) {
  std::string top = root + "/sys/fs/cgroup";
  std::string path;
  for (const std::string& line : split(read_file(root + "/proc/self/cgroup").value_or(""), '\n')) {
    const Strings fields = split(line, ':');
    if (fields.size() < 3) continue;
    const bool version_1 = has(split(fields[1], ','), controller);
    if (version_1 || fields[1].empty()) path = line.substr(fields[0].size() + fields[1].size() + 2);
    if (version_1) {
      top += "/" + controller;
      break;
    }
  }
  Strings folders;
  for (; path.starts_with('/') && path != "/"; path = parent_folder(path)) {
    folders.push_back(top + path);
  }
  folders.push_back(top);
  return folders;
}

}  // namespace

std::vector<int> allowed_cores() {
  cpu_set_t set;
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    Strings limit = split_list(read_file(folder + "/cpu.max").value_or(""), ' ');
    if (limit.size() != 2) {
      limit = {read_file(folder + "/cpu.cfs_quota_us").value_or(""),
               read_file(folder + "/cpu.cfs_period_us").value_or("")};
    }
    const std::int64_t quota = parse_integer(limit[0]).value_or(0);
    const std::int64_t period = parse_integer(limit[1]).value_or(0);
    if (quota <= 0 || period <= 0) continue;
    const auto cores = static_cast<int>((quota + period - 1) / period);
    tightest = std::min(tightest.value_or(cores), cores);
  }
  return tightest;
}

std::int64_t out_of_memory_kills(const std::string& root) {
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const char* file : {"/memory.events", "/memory.oom_control"}) {
      for (const std::string& line : split(read_file(folder + file).value_or(""), '\n')) {
        if (line.starts_with("oom_kill ")) return parse_integer(line.substr(9)).value_or(0);
      }
    }
  }
  return 0;
}

Strings visible_gpus(const Environment& environment, const std::string& root) {
  Strings gpus;
  if (const auto given = environment.find("CUDA_VISIBLE_DEVICES"); given != environment.end()) {
    // CUDA stops reading at the first entry that is not a device, such as -1.
    for (const std::string& entry : split_list(given->second)) {
      const bool uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
      if (!uuid && parse_integer(entry).value_or(-1) < 0) break;
      gpus.push_back(entry);
    }
    return gpus;
  }
  if (!exists(root + "/dev/nvidiactl")) return gpus;
  for (const std::string& device : list_folder(root + "/dev")) {
    if (device.starts_with("nvidia") && parse_integer(device.substr(6))) {
      gpus.push_back(cat(gpus.size()));
    }
  }
  return gpus;
}

}  // namespace psrun

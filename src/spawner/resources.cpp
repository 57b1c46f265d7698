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

constexpr std::int64_t kMaxNeuronCores = 4096;

Strings numbered(std::int64_t count) {
  Strings numbers;
  for (std::int64_t i = 0; i < count; ++i) numbers.push_back(cat(i));
  return numbers;
}

/// The runtimes stop reading at the first entry that is not a device, such as -1.
Strings listed_gpus(const std::string& list) {
  Strings gpus;
  for (const std::string& entry : split_list(list)) {
    const bool uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
    if (!uuid && parse_integer(entry).value_or(-1) < 0) break;
    gpus.push_back(entry);
  }
  return gpus;
}

/// The names in /dev that are `stem` and a number.
Strings device_files(const std::string& root, const std::string& stem) {
  Strings names = list_folder(root + "/dev");
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(stem) || !parse_integer(name.substr(stem.size()));
  });
  return names;
}

/// The driver lists CPUs too, and GPUs that a container was not given. Only the others have a
/// render device.
std::int64_t count_amd_gpus(const std::string& root) {
  if (!exists(root + "/dev/kfd")) return 0;
  constexpr std::string_view kKey = "drm_render_minor ";
  const std::string nodes = root + "/sys/class/kfd/kfd/topology/nodes/";
  std::int64_t count = 0;
  for (const std::string& node : list_folder(nodes)) {
    for (const std::string& line :
         split(read_file(nodes + node + "/properties").value_or(""), '\n')) {
      if (line.starts_with(kKey) && exists(cat(root, "/dev/dri/renderD", line.substr(kKey.size()))))
        ++count;
    }
  }
  return count;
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
  const bool nvidia = exists(root + "/dev/nvidiactl");
  if (const std::string hip = value_or(environment, "HIP_VISIBLE_DEVICES"); !nvidia && !hip.empty())
    return listed_gpus(hip);
  if (environment.contains("CUDA_VISIBLE_DEVICES"))
    return listed_gpus(environment.at("CUDA_VISIBLE_DEVICES"));
  if (nvidia) return numbered(std::ssize(device_files(root, "nvidia")));
  // This filter lies below the other two, which count within what it leaves.
  if (environment.contains("ROCR_VISIBLE_DEVICES"))
    return numbered(std::ssize(listed_gpus(environment.at("ROCR_VISIBLE_DEVICES"))));
  return numbered(count_amd_gpus(root));
}

Strings visible_neuron_cores(const Environment& environment, const std::string& root) {
  if (environment.contains(kNeuronCoresVariable)) {
    Strings cores;
    for (const std::string& range : split_list(environment.at(kNeuronCoresVariable))) {
      const Strings ends = split(range, '-');
      const auto first = parse_integer(ends.front());
      const auto last = parse_integer(ends.back());
      if (!first || !last || *last >= kMaxNeuronCores) return {};
      for (std::int64_t core = *first; core <= *last; ++core) cores.push_back(cat(core));
    }
    return cores;
  }
  const bool paired = value_or(environment, "NEURON_LOGICAL_NC_CONFIG") != "1";
  std::int64_t total = 0;
  for (const std::string& device : device_files(root, "neuron")) {
    const std::string file =
        cat(root, "/sys/devices/virtual/neuron_device/", device, "/core_count");
    const std::int64_t cores = parse_integer(read_file(file).value_or("")).value_or(0);
    // Chips with eight cores run them as four by default.
    total += cores == 8 && paired ? 4 : cores;
  }
  return numbered(total);
}

bool has_other_accelerator(const std::string& root) {
  for (const std::string& name : list_folder(root + "/dev")) {
    for (const char* stem : {"accel", "hl0", "davinci", "cambricon", "mtgpu", "nvgpu", "dxg"}) {
      if (name.starts_with(stem)) return true;
    }
  }
  // A TPU is passed through, and Intel's built-in graphics are always at this address.
  if (exists(root + "/dev/vfio/0")) return true;
  return std::ranges::any_of(list_folder(root + "/dev/dri"), [&](const std::string& name) {
    const std::string device =
        read_file(cat(root, "/sys/class/drm/", name, "/device/uevent")).value_or("");
    return contains(device, "PCI_ID=8086:") && !contains(device, "PCI_SLOT_NAME=0000:00:02.0");
  });
}

bool nccl_file_names_interface(const Environment& environment, const std::string& root) {
  const std::string named = value_or(environment, "NCCL_CONF_FILE");
  const Strings files = {named.empty() ? value_or(environment, "HOME") + "/.nccl.conf" : named,
                         root + "/etc/nccl.conf"};
  return std::ranges::any_of(files, [](const std::string& file) {
    return is_regular_file(file) &&
           contains("\n" + read_file(file).value_or(""), "\nNCCL_SOCKET_IFNAME=");
  });
}

}  // namespace psrun

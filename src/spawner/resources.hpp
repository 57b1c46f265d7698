#pragma once

// The cores, GPUs and memory that this process may use.

#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace psrun {

std::vector<int> allowed_cores();

/// The tightest CPU quota of this process's cgroups, rounded up to whole cores.
/// `root` stands for `/`, here and below.
std::optional<int> cpu_quota(const std::string& root = "");

/// How many processes of this cgroup the kernel has killed for memory.
std::int64_t out_of_memory_kills(const std::string& root = "");

/// NVIDIA's or AMD's, as values for CUDA_VISIBLE_DEVICES, which both obey: those that an inherited
/// variable leaves, or else all, numbered from 0.
Strings visible_gpus(const Environment& environment, const std::string& root = "");

constexpr const char* kNeuronCoresVariable = "NEURON_RT_VISIBLE_CORES";

/// Likewise for AWS Trainium and Inferentia, as values for that variable.
Strings visible_neuron_cores(const Environment& environment, const std::string& root = "");

/// Such as a TPU, a Gaudi or one of Intel's cards.
bool has_other_accelerator(const std::string& root = "");

/// Whether one of NCCL's configuration files sets NCCL_SOCKET_IFNAME.
bool nccl_file_names_interface(const Environment& environment, const std::string& root = "");

}  // namespace psrun

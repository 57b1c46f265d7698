// Devices and quotas, on made-up machines.

#include <gtest/gtest.h>

#include "spawner/resources.hpp"
#include "unit/support.hpp"

namespace psrun {
namespace {

/// Its folder stands for `/`.
using FakeRoot = InFolder;

TEST_F(FakeRoot, GpusAreCountedFromDevAndNumberedFromZero) {
  for (const char* name : {"nvidia3", "nvidia10", "nvidia-uvm", "null"}) write(cat("/dev/", name));
  EXPECT_EQ(visible_gpus({}, folder_), Strings());
  write("/dev/nvidiactl");
  EXPECT_EQ(visible_gpus({}, folder_), (Strings{"0", "1"}));
  EXPECT_EQ(visible_gpus({{"CUDA_VISIBLE_DEVICES", ""}}, folder_), Strings());
  EXPECT_EQ(visible_gpus({{"CUDA_VISIBLE_DEVICES", "1, GPU-a,-1,0"}}, folder_),
            (Strings{"1", "GPU-a"}));
}

TEST_F(FakeRoot, BuiltInGraphicsAreNoAcceleratorButAnIntelCardIs) {
  write("/dev/dri/card0");
  write("/sys/class/drm/card0/device/uevent", "PCI_ID=8086:46A6\nPCI_SLOT_NAME=0000:00:02.0\n");
  EXPECT_FALSE(has_other_accelerator(folder_));
  write("/dev/dri/card1");
  write("/sys/class/drm/card1/device/uevent", "PCI_ID=8086:0BD5\nPCI_SLOT_NAME=0000:29:00.0\n");
  EXPECT_TRUE(has_other_accelerator(folder_));
}

TEST_F(FakeRoot, OtherAcceleratorsAreKnownByTheirDevices) {
  for (const char* device : {"accel0", "hl0", "davinci3", "vfio/0", "vfio/vfio", "hlog"}) {
    const std::string root = cat("/", replace_all(device, "/", "_"));
    write(cat(root, "/dev/", device));
    EXPECT_EQ(has_other_accelerator(folder_ + root), !has({"vfio/vfio", "hlog"}, device)) << device;
  }
}

TEST_F(FakeRoot, TheTightestQuotaOfCgroupV2Counts) {
  write("/proc/self/cgroup", "0::/pod/box\n");
  write("/sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(folder_), std::nullopt);
  write("/sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(folder_), 3);
  write("/sys/fs/cgroup/pod/box/memory.events", "oom 9\noom_kill 2\n");
  EXPECT_EQ(out_of_memory_kills(folder_), 2);
}

TEST_F(FakeRoot, AContainerSeesItsCgroupV1AtTheTop) {
  write("/proc/self/cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(folder_), std::nullopt);
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cpu_quota(folder_), 1);
  write("/sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\noom_kill 4\n");
  EXPECT_EQ(out_of_memory_kills(folder_), 4);
}

TEST_F(FakeRoot, AmdGpusAreThoseWithARenderDevice) {
  for (int node = 0; const int minor : {0, 128, 129, 130}) {
    write(cat("/sys/class/kfd/kfd/topology/nodes/", node++, "/properties"),
          cat("simd_count 416\ndrm_render_minor ", minor, "\n"));
  }
  for (const int minor : {128, 130, 131}) write(cat("/dev/dri/renderD", minor));
  EXPECT_EQ(visible_gpus({}, folder_), Strings());
  write("/dev/kfd");
  EXPECT_EQ(visible_gpus({}, folder_), (Strings{"0", "1"}));
}

TEST_F(FakeRoot, AmdsVariablesCountOnlyWithoutNvidiasDriver) {
  Environment variables = {{"ROCR_VISIBLE_DEVICES", "4,5,6"}};
  EXPECT_EQ(visible_gpus(variables, folder_), (Strings{"0", "1", "2"}));
  variables["CUDA_VISIBLE_DEVICES"] = "1,2";
  EXPECT_EQ(visible_gpus(variables, folder_), (Strings{"1", "2"}));
  variables["HIP_VISIBLE_DEVICES"] = "0";
  EXPECT_EQ(visible_gpus(variables, folder_), Strings{"0"});
  write("/dev/nvidiactl");
  EXPECT_EQ(visible_gpus(variables, folder_), (Strings{"1", "2"}));
}

TEST_F(FakeRoot, NeuronCoresAreThoseOfTheDevicesInDev) {
  const auto give_each = [&](int cores) {
    for (const int device : {0, 1, 2})
      write(cat("/sys/devices/virtual/neuron_device/neuron", device, "/core_count"),
            cat(cores, "\n"));
  };
  for (const int device : {1, 2}) write(cat("/dev/neuron", device));
  give_each(2);
  EXPECT_EQ(visible_neuron_cores({}, folder_), (Strings{"0", "1", "2", "3"}));
  give_each(8);
  EXPECT_EQ(visible_neuron_cores({}, folder_).size(), 8);
  EXPECT_EQ(visible_neuron_cores({{"NEURON_LOGICAL_NC_CONFIG", "1"}}, folder_).size(), 16);
}

TEST_F(FakeRoot, NeuronsVariableTakesRanges) {
  const auto cores = [&](const char* list) {
    return visible_neuron_cores({{kNeuronCoresVariable, list}}, folder_);
  };
  EXPECT_EQ(cores("2-4, 5"), (Strings{"2", "3", "4", "5"}));
  for (const char* bad : {"", "-1", "a", "0-99999999999"}) EXPECT_EQ(cores(bad), Strings()) << bad;
}

}  // namespace
}  // namespace psrun

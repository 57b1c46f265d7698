// AMD's and AWS's devices, on made-up machines.

#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.hpp"
#include "spawner/resources.hpp"

namespace psrun {
namespace {

class DeviceFiles : public testing::Test {
 protected:
  void write(const std::string& path, std::string_view content = "") {
    ASSERT_TRUE(make_folders(parent_folder(root_ + path)));
    ASSERT_TRUE(write_file_atomically(root_ + path, content));
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  std::string root_ = testing::TempDir() + "psrun-root-" + random_hex(8);
};

TEST_F(DeviceFiles, AmdGpusAreThoseWithARenderDevice) {
  for (int node = 0; const int minor : {0, 128, 129, 130}) {
    write(cat("/sys/class/kfd/kfd/topology/nodes/", node++, "/properties"),
          cat("simd_count 416\ndrm_render_minor ", minor, "\n"));
  }
  for (const int minor : {128, 130, 131}) write(cat("/dev/dri/renderD", minor));
  EXPECT_EQ(visible_gpus({}, root_), Strings());
  write("/dev/kfd");
  EXPECT_EQ(visible_gpus({}, root_), (Strings{"0", "1"}));
}

TEST_F(DeviceFiles, AmdsVariablesCountOnlyWithoutNvidiasDriver) {
  Environment variables = {{"ROCR_VISIBLE_DEVICES", "4,5,6"}};
  EXPECT_EQ(visible_gpus(variables, root_), (Strings{"0", "1", "2"}));
  variables["CUDA_VISIBLE_DEVICES"] = "1,2";
  EXPECT_EQ(visible_gpus(variables, root_), (Strings{"1", "2"}));
  variables["HIP_VISIBLE_DEVICES"] = "0";
  EXPECT_EQ(visible_gpus(variables, root_), Strings{"0"});
  write("/dev/nvidiactl");
  EXPECT_EQ(visible_gpus(variables, root_), (Strings{"1", "2"}));
}

TEST_F(DeviceFiles, NeuronCoresAreThoseOfTheDevicesInDev) {
  const auto give_each = [&](int cores) {
    for (const int device : {0, 1, 2})
      write(cat("/sys/devices/virtual/neuron_device/neuron", device, "/core_count"),
            cat(cores, "\n"));
  };
  for (const int device : {1, 2}) write(cat("/dev/neuron", device));
  give_each(2);
  EXPECT_EQ(visible_neuron_cores({}, root_), (Strings{"0", "1", "2", "3"}));
  give_each(8);
  EXPECT_EQ(visible_neuron_cores({}, root_).size(), 8);
  EXPECT_EQ(visible_neuron_cores({{"NEURON_LOGICAL_NC_CONFIG", "1"}}, root_).size(), 16);
}

TEST_F(DeviceFiles, NeuronsVariableTakesRanges) {
  const auto cores = [&](const char* list) {
    return visible_neuron_cores({{kNeuronCoresVariable, list}}, root_);
  };
  EXPECT_EQ(cores("2-4, 5"), (Strings{"2", "3", "4", "5"}));
  for (const char* bad : {"", "-1", "a", "0-99999999999"}) EXPECT_EQ(cores(bad), Strings()) << bad;
}

}  // namespace
}  // namespace psrun

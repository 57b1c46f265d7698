// Replays the fuzzers' seeds and findings. A sample named good* must be accepted, any other
// refused.

#include <gtest/gtest.h>

#include "base/files.hpp"
#include "fuzz/targets.hpp"

namespace psrun::fuzz {
namespace {

TEST(FuzzSamples, AreAcceptedOrRefusedAsTheirNamesSay) {
  for (const auto& [name, target] : kTargets) {
    const std::string folder = cat(PSRUN_SOURCE_DIR "/tests/fuzz/samples/", name, "/");
    const Strings samples = list_folder(folder);
    EXPECT_FALSE(samples.empty()) << folder;
    for (const std::string& sample : samples) {
      SCOPED_TRACE(folder + sample);
      EXPECT_EQ(target(read_file(folder + sample).value()), sample.starts_with("good"));
    }
  }
}

}  // namespace
}  // namespace psrun::fuzz

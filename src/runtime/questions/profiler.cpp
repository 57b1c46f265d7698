#include "runtime/questions/profiler.hpp"

#include "runtime/processes/inspection.hpp"
#include "spawner/activity.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

/// On average. The pauses are drawn at random, or they could fall into step with the job.
constexpr Duration kSamplePause = 20ms;
constexpr int kStacksPerSecond = 10;

}  // namespace

void Profiler::start(const LocalProcess& process, Duration length) {
  sample_at_ = monotonic_now();
  const auto profile = std::make_shared<Profile>(
      Profile{worker_of(process_tree(process.record.pid)), sample_at_ + length});
  profiles_[process.planned->name] = profile;
  spy_.run(*process.role, profile->pid,
           {"record", "--format=raw", "--output=/dev/stdout", "--idle", "--full-filenames",
            cat("--rate=", kStacksPerSecond), cat("--duration=", length / 1s)},
           [profile](const std::string& text) { profile->stacks = text; });
}

Time Profiler::attend() {
  if (sample_at_ == kNever || monotonic_now() < sample_at_) return sample_at_;
  const Time now = monotonic_now();
  sample_at_ = kNever;
  for (const auto& [name, profile] : profiles_) {
    if (now >= profile->until) continue;
    if (const auto activity = activity_of(profile->pid)) ++profile->samples[cat(*activity)];
    if (sample_at_ == kNever)
      sample_at_ = now + kSamplePause / 2 + Duration(dice_() % kSamplePause.count());
  }
  return sample_at_;
}

json::Value Profiler::result(const std::string& name) const {
  const auto found = profiles_.find(name);
  if (found == profiles_.end()) return {{"error", name + " is not running"}};
  const Profile& profile = *found->second;
  return {{"samples", profile.samples},
          {"spy", profile.stacks.value_or("")},
          {"complete", profile.stacks.has_value()}};
}

}  // namespace psrun

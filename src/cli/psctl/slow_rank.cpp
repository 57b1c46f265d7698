#include "cli/psctl/slow_rank.hpp"

#include <algorithm>
#include <cmath>

namespace psrun {
namespace {

/// A rank that is 10% slower makes the others wait for 9% of their time.
constexpr double kLeastGap = 0.07;
constexpr double kStandardErrors = 3;

bool is_library(const std::string& frame) {
  return contains(frame, "/lib/python") || contains(frame, "-packages/") ||
         contains(frame, "(<frozen");
}

/// To the kernel, a wait for a loader's thread looks like one for peers. The stacks tell.
double waiting_for_loaders_thread(const Sampled& trainer) {
  if (trainer.stacks == 0) return 0;
  const double explained = trainer.share_of("waiting_for_input") + trainer.share_of("sleeping") +
                           trainer.share_of("on_disk") + trainer.share_of("computing");
  return std::max(static_cast<double>(trainer.stacks_in_loader) / trainer.stacks - explained, 0.0);
}

double waiting_for_input(const Sampled& trainer) {
  return trainer.share_of("waiting_for_input") + waiting_for_loaders_thread(trainer);
}

/// Loaders work ahead, so a trainer with time to spare finds its batch ready. If the typical one
/// does not, its loader is no faster than the suspect's, and has only started earlier.
bool loaders_are_even(const Sampled& suspect, const Sampled& typical, double gap) {
  const double suspects = waiting_for_input(suspect);
  const double usual = waiting_for_input(typical);
  const bool gap_is_in_input = suspects - usual > gap / 2;
  return gap_is_in_input && usual > suspects / 4;
}

}  // namespace

void Sampled::add_stacks(std::string_view text) {
  for (const std::string& line : split(text, '\n')) {
    const std::size_t blank = line.rfind(' ');
    const std::string calls = line.substr(0, blank);
    const auto count = static_cast<int>(parse_integer(line.substr(blank + 1)).value_or(0));
    if (count <= 0 ||
        !(calls.starts_with("<module> (") || calls.starts_with("_run_module_as_main (")))
      continue;
    const Strings frames = split(calls, ';');
    const auto own = std::ranges::find_if_not(frames.rbegin(), frames.rend(), is_library);
    places[own != frames.rend() ? *own : frames.back()] += count;
    stacks += count;
    if (contains(calls, "/utils/data/")) stacks_in_loader += count;
    if (contains(frames.back(), "/distributed/") || frames.back().starts_with("synchronize ("))
      stacks_in_collective += count;
  }
}

int Sampled::samples() const {
  int sum = 0;
  for (const auto& [activity, count] : activities) sum += count;
  return sum;
}

double Sampled::share_of(const std::string& activity) const {
  const auto found = activities.find(activity);
  return found == activities.end() ? 0 : static_cast<double>(found->second) / samples();
}

/// To the kernel, a collective that spins looks like computing. The stacks tell.
double Sampled::waiting() const {
  const double by_kernel = share_of("waiting_for_peers");
  if (stacks == 0) return by_kernel;
  const double spinning = static_cast<double>(stacks_in_collective) / stacks;
  // Stacks are fewer, so they count only where they differ by much.
  return spinning > by_kernel + 2 * kLeastGap
             ? spinning
             : std::max(by_kernel - waiting_for_loaders_thread(*this), 0.0);
}

const Sampled* find_slowest(const std::vector<Sampled>& trainers) {
  std::vector<const Sampled*> sorted;
  for (const Sampled& trainer : trainers) {
    if (trainer.samples() > 0) sorted.push_back(&trainer);
  }
  if (sorted.size() < 2) return nullptr;
  std::ranges::sort(sorted, {}, &Sampled::waiting);
  const Sampled& least = *sorted.front();
  const Sampled& typical = *sorted[sorted.size() / 2];
  const auto variance = [](const Sampled& each) {
    return each.waiting() * (1 - each.waiting()) / each.samples();
  };
  const double noise = std::sqrt(variance(least) + variance(typical));
  const double gap = typical.waiting() - least.waiting();
  const bool is_clear = gap > kLeastGap && gap > kStandardErrors * noise;
  return is_clear && !loaders_are_even(least, typical, gap) ? &least : nullptr;
}

}  // namespace psrun

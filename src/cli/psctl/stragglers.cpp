#include "cli/psctl/stragglers.hpp"

#include <algorithm>
#include <map>

namespace psrun {
namespace {

constexpr double kOfMedian = 0.8;

// Smaller gaps come from an uneven start, or from reports that are on their way.
constexpr double kLeastShare = 0.02;
constexpr double kLeastSteps = 1.5;

double share_of(const Pace& process) {
  return std::clamp(static_cast<double>(process.done) / process.total, 0.0, 1.0);
}

}  // namespace

std::vector<bool> find_stragglers(const std::vector<Pace>& processes) {
  std::map<std::string, std::vector<double>> shares;
  for (const Pace& process : processes) {
    if (process.total > 0) shares[process.role].push_back(share_of(process));
  }
  for (auto& [role, list] : shares) std::ranges::sort(list);

  const auto straggles = [&](const Pace& process) {
    if (!process.running || process.total <= 0) return false;
    const std::vector<double>& peers = shares.at(process.role);
    // The upper median, so that one of two can be behind.
    const double median = peers[peers.size() / 2];
    const double gap = median - share_of(process);
    return share_of(process) < kOfMedian * median && gap > kLeastShare &&
           gap * process.total > kLeastSteps;
  };
  std::vector<bool> behind;
  for (const Pace& process : processes) behind.push_back(straggles(process));
  return behind;
}

}  // namespace psrun

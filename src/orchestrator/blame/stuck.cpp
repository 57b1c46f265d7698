#include "orchestrator/blame/stuck.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace psrun {
namespace {

std::string whereabouts(const Finding& finding) {
  return finding.stack.empty() ? finding.wait_point : finding.stack.front();
}

}  // namespace

bool waits_for_peers(const Finding& finding) {
  const std::string place = whereabouts(finding);
  return std::ranges::any_of(std::array{"/distributed/", "/distribute/", "socket", "/zmq/"},
                             [&](const char* library) { return contains(place, library); });
}

void rank_findings(std::vector<Finding>& findings) {
  std::map<std::string, int> crowds;
  bool any_crowd = false;
  for (const Finding& finding : findings) {
    if (++crowds[whereabouts(finding)] > 1) any_crowd = true;
  }
  // Each sign decides only where those before it are equal.
  std::ranges::stable_sort(findings, std::greater(), [&](const Finding& finding) {
    return std::tuple(
        finding.stuck_on_disk(), finding.frozen(), finding.state == "D", finding.serves,
        any_crowd && crowds.at(whereabouts(finding)) == 1, !waits_for_peers(finding),
        finding.state == "R" || contains(finding.wait_point, "nanosleep"), finding.silent);
  });
}

}  // namespace psrun

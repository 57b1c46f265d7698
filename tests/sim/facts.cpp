#include "sim/facts.hpp"

#include <cstdio>
#include <cstdlib>

namespace psrun::sim {

void narrate(Time now, int host, const std::string& text) {
  static const bool replaying = std::getenv("PSRUN_SIM_SEED") != nullptr;
  if (replaying) std::printf("%9.3f host %d: %s\n", to_seconds(now), host, text.c_str());
}

void Facts::expect(bool holds, std::string_view promise, int host) {
  if (holds) return;
  narrate(now, host, cat("BROKEN: ", promise));
  complaints.push_back(cat("at ", now / 1ms, " ms, host ", host, ": ", promise));
}

int Facts::planned(int role) const {
  const Count& count = scenario.spec.roles[role].count;
  return count.number * (count.per == Count::Per::kNode ? static_cast<int>(roster.size()) : 1);
}

}  // namespace psrun::sim

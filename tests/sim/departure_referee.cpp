// What the referee asks of the lines that nodes write into their files of departures.

#include "sim/referee.hpp"

namespace psrun::sim {

using How = Departure::How;

void Referee::wrote(int host, const Departure& line) {
  Host& self = hosts_[host];
  const auto [entry, first] = self.departures.try_emplace(line.process, line);
  const Departure before = std::exchange(entry->second, line);
  expect(first || (before.how == How::kRestarting && before != line &&
                   before.restart_count <= line.restart_count),
         "a departure is written once, and nothing follows a last one", host);
  if (outdated(host)) return;
  expect(planned(0) > 0 && line.process < planned(0) + planned(1),
         "departures are of trainers and servers, in a job with servers", host);
  // A node that seems lost may have processes that live on for a while.
  if (line.how == How::kGone && may_lose_nodes()) return;
  Run& run = runs_[line.process];
  if (line.how == How::kRestarting) {
    const RoleSpec& role = scenario_.spec.roles[run.trainer ? 1 : 0];
    return expect(scenario_.spec.recovery.restarts_alone(role) &&
                      (run.restart_count > line.restart_count ||
                       (run.restart_count == line.restart_count && run.exit && !run.hopeless)),
                  "`restarting` is said of a life that has ended and can be followed", host);
  }
  run.departed = true;
  if (run.restart_count < 0) return expect(line.how == How::kGone, "only what ran finishes", host);
  expect(run.exit && run.restart_count == line.restart_count,
         "a departure names the life that has ended", host);
  const bool well = run.exit == ExitStatus() && !run.complained;
  if (line.how == How::kFinished) {
    expect(well || (run.trainer && scenario_.spec.recovery.tolerated > 0),
           "`finished` means an exit with 0, or a tolerated failure", host);
  } else {
    expect(!well, "one that exits 0 has finished", host);
    expect(scenario_.story != Scenario::Story::kRecovery ||
               scenario_.spec.recovery.max_restarts == 0 || scenario_.spec.recovery.whole_job() ||
               !run.trainer,
           "a trainer that will be restarted is not gone", host);
  }
}

bool Referee::may_lose_nodes() const {
  const auto struck = [](const Host& host) { return host.struck; };
  return scenario_.story >= Scenario::Story::kRecovery &&
         (scenario_.loss_percent > 0 || std::ranges::any_of(hosts_, struck));
}

void Referee::departure_is_due(int attempt, ProcessId id, int restart_count) {
  const auto struck = [](const Host& host) { return host.struck; };
  if (attempt != newest_attempt_ || planned(0) == 0 || id >= planned(0) + planned(1) ||
      scenario_.loss_percent > 0 || scenario_.story == Scenario::Story::kChaos ||
      std::ranges::any_of(hosts_, struck))
    return;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    const Host& self = hosts_[host];
    if (outdated(host) || self.alive.empty()) continue;
    const auto line = self.departures.find(id);
    expect(line != self.departures.end() && line->second.restart_count >= restart_count,
           "every node hears of a departure at once", host);
  }
}

}  // namespace psrun::sim

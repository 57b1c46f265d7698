#include "sim/departure_referee.hpp"

namespace psrun::sim {

using How = Departure::How;

void DepartureReferee::wrote(int host, const Departure& line) {
  const auto [entry, first] = files_[host].try_emplace(line.process, line);
  const Departure before = std::exchange(entry->second, line);
  seen_.expect(first || (before.how == How::kRestarting && before != line &&
                         before.restart_count <= line.restart_count),
               "a departure is written once, and nothing follows a last one", host);
  if (seen_.outdated(host)) return;
  seen_.expect(seen_.planned(0) > 0 && line.process < seen_.planned(0) + seen_.planned(1),
               "departures are of trainers and servers, in a job with servers", host);
  // A node that seems lost may have processes that live on for a while.
  if (line.how == How::kGone && may_lose_nodes()) return;
  Facts::Run& run = seen_.runs[line.process];
  if (line.how == How::kRestarting) {
    const RoleSpec& role = seen_.scenario.spec.roles[run.trainer ? 1 : 0];
    return seen_.expect(
        seen_.scenario.spec.recovery.restarts_alone(role) &&
            (run.restart_count > line.restart_count ||
             (run.restart_count == line.restart_count && run.exit && !run.hopeless)),
        "`restarting` is said of a life that has ended and can be followed", host);
  }
  run.departed = true;
  if (run.restart_count < 0)
    return seen_.expect(line.how == How::kGone, "only what ran finishes", host);
  seen_.expect(run.exit && run.restart_count == line.restart_count,
               "a departure names the life that has ended", host);
  const bool well = run.exit == ExitStatus() && !run.complained;
  if (line.how == How::kFinished) {
    seen_.expect(well || (run.trainer && seen_.scenario.spec.recovery.tolerated > 0),
                 "`finished` means an exit with 0, or a tolerated failure", host);
  } else {
    seen_.expect(!well, "one that exits 0 has finished", host);
    seen_.expect(seen_.scenario.story != Scenario::Story::kRecovery ||
                     seen_.scenario.spec.recovery.max_restarts == 0 ||
                     seen_.scenario.spec.recovery.whole_job() || !run.trainer,
                 "a trainer that will be restarted is not gone", host);
  }
}

bool DepartureReferee::may_lose_nodes() const {
  return seen_.scenario.story >= Scenario::Story::kRecovery &&
         (seen_.scenario.loss_percent > 0 || seen_.any_struck);
}

void DepartureReferee::departure_is_due(int attempt, ProcessId id, int restart_count) {
  if (seen_.scenario.survives || attempt != seen_.newest_attempt || seen_.planned(0) == 0 ||
      id >= seen_.planned(0) + seen_.planned(1) || seen_.scenario.loss_percent > 0 ||
      seen_.scenario.story == Scenario::Story::kChaos || seen_.any_struck)
    return;
  for (int host = 0; host < std::min<int>(std::ssize(seen_.hosts), kHostsWatched); ++host) {
    const Facts::Host& self = seen_.hosts[host];
    if (seen_.outdated(host) || self.alive.empty()) continue;
    const auto line = files_[host].find(id);
    seen_.expect(line != files_[host].end() && line->second.restart_count >= restart_count,
                 "every node hears of a departure at once", host);
  }
}

}  // namespace psrun::sim

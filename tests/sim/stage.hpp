#pragma once

#include <functional>

#include "orchestrator/launcher.hpp"
#include "sim/referee.hpp"

namespace psrun::sim {

/// What an action leads to at once, before any other event.
using Answer = std::optional<Event>;

constexpr int kNoHost = -1;

struct Host {
  std::unique_ptr<Launcher> launcher;  ///< Null before psrun starts and after it has ended.
  NodeId id = 0;
  std::optional<action::KeepGoodbye> goodbye;
  std::shared_ptr<const Plan> plan;
  int attempt = -1;
  bool awaits_sidecar = false;
  bool was_reached = false;  ///< By another node.
  Time tick_at = kNever;
  Time frozen_until{};
};

/// What the parts of a simulation share: the clock, the dice and the hosts.
struct Stage {
  /// The work waits while `host` is frozen.
  void at(Time time, int host, std::function<void()> work) {
    agenda.emplace(std::max(time, now), std::pair(host, std::move(work)));
  }

  const Scenario& scenario;
  const std::function<void(int host, Event)> deliver;
  Random random{~scenario.seed};
  Time now{};
  Referee referee{scenario, now};
  std::multimap<Time, std::pair<int, std::function<void()>>> agenda;
  std::vector<Host> hosts = std::vector<Host>(scenario.arrivals.size());
  int next_id = 1;  ///< For nodes and processes.
};

}  // namespace psrun::sim

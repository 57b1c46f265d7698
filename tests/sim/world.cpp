// The clock, the network, and psrun's own life and death. Its processes are in kernel.cpp.

#include "sim/world.hpp"

#include <csignal>

#include "planner/frameworks/framework.hpp"
#include "report/report.hpp"

namespace psrun::sim {
namespace {

constexpr int kNoHost = -1;

std::string address_of(int host) { return cat("10.0.", host / 256, ".", host % 256); }

}  // namespace

World::World(const Scenario& scenario)
    : scenario_(scenario),
      random_(~scenario.seed),
      referee_(scenario, now_),
      hosts_(scenario.arrivals.size()),
      failures_left_(scenario.failures_allowed) {}

const Referee& World::run() {
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    at(scenario_.arrivals[host], host, [this, host] { boot(host); });
  }
  for (const Fault& fault : scenario_.faults)
    at(fault.at, kNoHost, [this, &fault] { strike(fault); });
  // The count catches a loop in which no time passes.
  for (auto steps = 100'000 * hosts_.size(); !agenda_.empty() && now_ < 5min && steps > 0;
       --steps) {
    auto entry = agenda_.extract(agenda_.begin());
    now_ = entry.key();
    const auto& [host, work] = entry.mapped();
    if (host != kNoHost && hosts_[host].frozen_until > now_) {
      entry.key() = hosts_[host].frozen_until;
      agenda_.insert(std::move(entry));
    } else {
      work();
    }
  }
  referee_.all_over();
  return referee_;
}

void World::at(Time time, int host, std::function<void()> work) {
  agenda_.emplace(std::max(time, now_), std::pair(host, std::move(work)));
}

Route World::route_of(int host) const { return cat(host, "/", hosts_[host].connection); }

void World::transmit(int follower, int to, const std::function<void()>& arrive) {
  if (follower == 0) return at(now_, to, arrive);
  if (now_ < std::max(hosts_[follower].cut_until, hosts_[0].cut_until)) return;
  if (now_ < (to == 0 ? hosts_[follower].mute_until : hosts_[follower].deaf_until)) return;
  if (random_.chance(scenario_.loss_percent)) return;
  do {
    at(now_ + random_.up_to(scenario_.delay), to, arrive);
  } while (random_.chance(scenario_.duplicate_percent));
  if (!random_.chance(scenario_.duplicate_percent)) return;
  // A copy that turns up long after, perhaps in the next attempt. It dies with its connection.
  at(now_ + random_.up_to(4s), to, [this, follower, arrive, id = hosts_[follower].id] {
    if (hosts_[follower].launcher && hosts_[follower].id == id) arrive();
  });
}

World::Answer World::act(int host, const action::SendToLeader& send) {
  if (!hosts_[0].launcher && random_.chance(30)) return event::KeysRefused{};
  std::visit(
      [&]<typename Message>(const Message& sent) {
        const Message message =
            scenario_.through_wire ? std::get<Message>(decode_from_node(encode(sent))) : sent;
        using Arrival = std::conditional_t<std::is_same_v<Message, Report>, event::Reported,
                                           event::RelayPassing>;
        const auto arrival = std::make_shared<const Event>(Arrival{route_of(host), message});
        transmit(host, 0, [this, arrival] { deliver(0, *arrival); });
      },
      send.message);
  return {};
}

World::Answer World::act(int /*leader*/, const action::SendToNode& send) {
  const int host = std::stoi(send.route);
  const auto arrival = std::make_shared<Event>();
  if (const auto* directive = std::get_if<Directive>(&send.message)) {
    referee_.dispatched(*directive);
    *arrival = event::Heard{
        scenario_.through_wire
            ? std::get<Directive>(decode_from_leader(encoder_.encode(*directive), scenario_.spec))
            : *directive};
  } else {
    *arrival = event::Relayed{std::get<Relay>(send.message)};
  }
  transmit(host, host, [this, host, route = send.route, arrival] {
    if (route == route_of(host)) deliver(host, *arrival);
  });
  return {};
}

/// The host's connections close. The other side sees that, after what was sent before it.
void World::hang_up(int host) {
  const int last = host == 0 ? static_cast<int>(hosts_.size()) - 1 : host;
  for (int follower = std::max(host, 1); follower <= last; ++follower) {
    if (now_ < std::max(hosts_[follower].cut_until, hosts_[0].cut_until)) continue;
    at(now_ + scenario_.delay, kNoHost,
       [this, follower, route = route_of(follower), id = hosts_[follower].id] {
         if (route == route_of(follower)) ++hosts_[follower].connection;
         at(now_, 0, [this, route] { deliver(0, event::RouteDropped{route}); });
         at(now_, follower, [this, follower, id] {
           if (hosts_[follower].id == id) deliver(follower, event::LinkDropped{});
         });
       });
  }
}

void World::boot(int host) {
  Host& self = hosts_[host];
  if (self.launcher) return;
  self.id = next_id_++;
  ++self.connection;
  self.tick_at = kNever;
  const bool claims = host == 0 || scenario_.claim_ranks;
  const NodeIdentity identity{self.id, claims ? std::optional(host) : std::nullopt,
                              address_of(host), address_of(host), host == 0};
  self.launcher = std::make_unique<Launcher>(scenario_.spec, identity, "sim", now_);
  referee_.booted(host);
  deliver(host, event::Tick{});
}

void World::deliver(int host, Event event) {
  Host& self = hosts_[host];
  if (!self.launcher) return;
  std::deque<Event> events;
  for (events.push_back(std::move(event)); !events.empty(); events.pop_front()) {
    referee_.delivered(events.front());
    for (const Action& action : self.launcher->step(now_, events.front())) {
      referee_.acted(host, action);
      Answer answer = std::visit([&](const auto& request) { return act(host, request); }, action);
      if (answer) events.push_back(std::move(*answer));
    }
  }
  if (self.launcher->finished()) return end_psrun(host);
  if (self.launcher->next_deadline() >= self.tick_at) return;
  self.tick_at = self.launcher->next_deadline();
  at(self.tick_at, host, [this, host, wanted = self.tick_at] {
    if (hosts_[host].tick_at != wanted) return;
    hosts_[host].tick_at = kNever;
    deliver(host, event::Tick{});
  });
}

World::Answer World::act(int host, const action::SendToRole& send) {
  if (!send.route.empty()) referee_.answered(host, send.route);
  return {};
}

World::Answer World::act(int host, const action::Answer& request) {
  const Relay& asked = request.relay;
  return event::Relayed{
      {.from = asked.to, .to = asked.from, .asker = asked.asker, .answer = cat(host)}};
}

World::Answer World::act(int host, const action::ClaimPorts& request) {
  referee_.ranked(host, request.position.rank);
  if (scenario_.story == Scenario::Story::kChaos && random_.chance(1))
    return event::Trouble{kExitCannotGoOn, "no free port"};
  return event::PortsClaimed{make_offer(scenario_.spec, request.position,
                                        {.address = address_of(host)},
                                        [](int, bool) { return true; })};
}

World::Answer World::act(int host, const action::Prepare& request) {
  hosts_[host].plan = request.plan;
  hosts_[host].attempt = request.attempt;
  hosts_[host].closures.clear();
  referee_.prepared(host, request.attempt, *request.plan);
  hosts_[host].awaits_sidecar = scenario_.spec.framework->sidecar != nullptr;
  at(now_ + random_.up_to(100ms), host, [=, this, id = hosts_[host].id] {
    if (hosts_[host].id != id || hosts_[host].plan != request.plan) return;
    if (std::exchange(hosts_[host].awaits_sidecar, false)) deliver(host, event::SidecarReady{});
  });
  return {};
}

World::Answer World::act(int host, const action::Finish& finish) {
  referee_.finished(host, finish);
  return {};
}

World::Answer World::act(int host, const JobEvent& event) {
  referee_.told(host, notice_of(event, scenario_.spec).text);
  return {};
}

World::Answer World::act(int host, const Milestone& milestone) {
  if (host == 0) referee_.recorded(milestone);
  return {};
}

void World::end_psrun(int host) {
  hosts_[host].launcher.reset();
  hosts_[host].processes.clear();
  referee_.ended(host);
  hang_up(host);
}

void World::strike(const Fault& fault) {
  const int host = fault.host;
  if (!hosts_[host].launcher) return;
  referee_.struck(fault);
  switch (fault.kind) {
    case Fault::Kind::kDeaf: hosts_[host].deaf_until = now_ + fault.lasts; return;
    case Fault::Kind::kMute: hosts_[host].mute_until = now_ + fault.lasts; return;
    case Fault::Kind::kNotice:
      at(now_ + fault.lasts, host, [this, host] { boot(host); });
      return at(now_, host, [this, host] {
        deliver(host, event::StopRequested{SIGTERM, "SIGTERM"});
      });
    case Fault::Kind::kCrash:
      if (scenario_.story == Scenario::Story::kResize) lose_peers_on(host);
      end_psrun(host);
      if (host != 0) at(now_ + fault.lasts, host, [this, host] { boot(host); });
      return;
    case Fault::Kind::kGuardianKilled:
      return at(now_, host, [this, host] { deliver(host, event::Abandoned{}); });
    case Fault::Kind::kPartition: hosts_[host].cut_until = now_ + fault.lasts; return;
    case Fault::Kind::kFreeze: hosts_[host].frozen_until = now_ + fault.lasts; return;
    case Fault::Kind::kReset: return hang_up(host);
    case Fault::Kind::kStopRequest:
      return at(now_, host, [this, host] {
        if (random_.chance(30)) return deliver(host, event::Asked{cat(host), {.what = "stop"}});
        deliver(host, event::StopRequested{SIGTERM, "SIGTERM"});
      });
    case Fault::Kind::kCtrlZ:
      for (const bool suspended : {true, false}) {
        at(now_ + (suspended ? 0s : fault.lasts), host, [this, host, suspended] {
          referee_.suspended(host, suspended);
          deliver(host, event::Suspended{suspended});
        });
      }
      return;
    case Fault::Kind::kUserSignal:
      return at(now_, host, [this, host] { deliver(host, event::UserSignal{SIGUSR1}); });
    case Fault::Kind::kQuestion:
      return at(now_, host, [this, host, other = random_.below(std::ssize(hosts_))] {
        deliver(host, event::Asked{cat(host), {.what = "processes", .node = other}});
      });
  }
}

}  // namespace psrun::sim

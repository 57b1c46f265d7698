// The clock, the network, and psrun's own life and death. Its processes are in kernel.cpp.

#include "sim/world.hpp"

#include <csignal>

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
  if (random_.chance(scenario_.loss_percent)) return;
  do {
    at(now_ + random_.up_to(scenario_.delay), to, arrive);
  } while (random_.chance(scenario_.duplicate_percent));
  if (!random_.chance(scenario_.duplicate_percent)) return;
  // A copy that turns up long after, perhaps in the next attempt. It dies with its connection.
  at(now_ + random_.up_to(4s), to, [this, follower, arrive, id = hosts_[follower].id] {
    if (hosts_[follower].node && hosts_[follower].id == id) arrive();
  });
}

void World::send(int host, const Report& report) {
  const auto message = std::make_shared<const CoordinatorEvent>(event::Reported{
      route_of(host),
      scenario_.through_wire ? std::get<Report>(decode_from_node(encode(report))) : report});
  transmit(host, 0, [this, message] { coordinate(*message); });
}

void World::send(const Dispatch& dispatch) {
  referee_.dispatched(dispatch.directive);
  const int host = std::stoi(dispatch.route);
  Directive directive = dispatch.directive;
  if (scenario_.through_wire) {
    directive = std::get<Directive>(decode_from_leader(encoder_.encode(directive), scenario_.spec));
  }
  transmit(host, host, [this, host, route = dispatch.route, directive] {
    if (route == route_of(host)) deliver(host, event::Heard{directive});
  });
}

/// The host's connections close. The other side sees that, after what was sent before it.
void World::hang_up(int host) {
  const int last = host == 0 ? static_cast<int>(hosts_.size()) - 1 : host;
  for (int follower = std::max(host, 1); follower <= last; ++follower) {
    if (now_ < std::max(hosts_[follower].cut_until, hosts_[0].cut_until)) continue;
    at(now_ + scenario_.delay, kNoHost,
       [this, follower, route = route_of(follower), id = hosts_[follower].id] {
         if (route == route_of(follower)) ++hosts_[follower].connection;
         at(now_, 0, [this, route] { coordinate(event::RouteDropped{route}); });
         at(now_, follower, [this, follower, id] {
           if (hosts_[follower].id == id) deliver(follower, event::LinkDropped{});
         });
       });
  }
}

void World::boot(int host) {
  Host& self = hosts_[host];
  if (self.node) return;
  self.id = next_id_++;
  ++self.connection;
  self.tick_at = kNever;
  const bool claims = host == 0 || scenario_.claim_ranks;
  self.node =
      std::make_unique<Node>(scenario_.spec,
                             NodeIdentity{self.id, claims ? std::optional(host) : std::nullopt,
                                          address_of(host), address_of(host), host == 0},
                             now_);
  if (host == 0) coordinator_ = std::make_unique<Coordinator>(scenario_.spec, self.id, "sim", now_);
  referee_.booted(host);
  deliver(host, Tick{});
}

void World::deliver(int host, NodeEvent event) {
  Host& self = hosts_[host];
  for (std::deque<NodeEvent> events = {std::move(event)}; self.node && !events.empty();
       events.pop_front()) {
    for (const NodeAction& action : self.node->step(now_, events.front()))
      act(host, action, events);
  }
  if (!self.node || self.node->next_deadline() >= self.tick_at) return;
  self.tick_at = self.node->next_deadline();
  at(self.tick_at, host, [this, host, wanted = self.tick_at] {
    if (hosts_[host].tick_at != wanted) return;
    hosts_[host].tick_at = kNever;
    deliver(host, Tick{});
  });
}

void World::coordinate(const CoordinatorEvent& event) {
  if (!coordinator_) return;
  for (const Dispatch& dispatch : coordinator_->step(now_, event)) send(dispatch);
  if (coordinator_->finished()) return end_psrun(0);
  if (coordinator_->next_deadline() >= coordinator_tick_at_) return;
  coordinator_tick_at_ = coordinator_->next_deadline();
  at(coordinator_tick_at_, 0, [this, wanted = coordinator_tick_at_] {
    if (coordinator_tick_at_ != wanted) return;
    coordinator_tick_at_ = kNever;
    coordinate(Tick{});
  });
}

void World::act(int host, const NodeAction& action, std::deque<NodeEvent>& answers) {
  Host& self = hosts_[host];
  referee_.note(host, action.index());
  if (const auto* sent = std::get_if<action::Send>(&action)) send(host, sent->report);
  if (const auto* request = std::get_if<action::Spawn>(&action))
    answers.push_back(spawn(host, *request));
  if (const auto* request = std::get_if<action::Signal>(&action)) signal(host, *request);
  if (const auto* request = std::get_if<action::Inspect>(&action)) inspect(host, *request);
  if (const auto* request = std::get_if<action::ClaimPorts>(&action)) {
    referee_.ranked(host, request->rank);
    answers.emplace_back(
        event::PortsClaimed{make_offer(scenario_.spec, request->rank, {.address = address_of(host)},
                                       [](int, bool) { return true; })});
  }
  if (const auto* request = std::get_if<action::Prepare>(&action)) {
    self.plan = request->plan;
    referee_.prepared(host, request->attempt, *request->plan);
  }
  if (std::holds_alternative<action::Sweep>(action)) answers.emplace_back(event::Swept{});
  if (const auto* finish = std::get_if<action::Finish>(&action)) {
    referee_.finished(host, *finish);
    // The leader stays until its coordinator has told everyone.
    if (host != 0 || !finish->agreed) end_psrun(host);
  }
}

void World::end_psrun(int host) {
  hosts_[host].node.reset();
  hosts_[host].processes.clear();
  if (host == 0) coordinator_.reset();
  referee_.ended(host);
  hang_up(host);
}

void World::strike(const Fault& fault) {
  const int host = fault.host;
  if (!hosts_[host].node) return;
  referee_.struck(fault);
  switch (fault.kind) {
    case Fault::Kind::kCrash:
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
        deliver(host, event::StopRequested{SIGTERM, "SIGTERM"});
      });
  }
}

}  // namespace psrun::sim

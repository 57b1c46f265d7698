#include "sim/world.hpp"

#include <csignal>
#include <deque>

#include "planner/frameworks/framework.hpp"
#include "report/report.hpp"

namespace psrun::sim {

const Referee& World::run() {
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    stage_.at(scenario_.arrivals[host], host, [this, host] { boot(host); });
  }
  for (const Fault& fault : scenario_.faults)
    stage_.at(fault.at, kNoHost, [this, &fault] { strike(fault); });
  for (Time time{}; scenario_.has_stranger && time < 6s; time += 700ms)
    stage_.at(time, 0, [this] { network_.intrude(); });
  // The count catches a loop in which no time passes.
  for (auto steps = 100'000 * hosts_.size(); !stage_.agenda.empty() && now_ < 5min && steps > 0;
       --steps) {
    auto entry = stage_.agenda.extract(stage_.agenda.begin());
    stage_.now = entry.key();
    const auto& [host, work] = entry.mapped();
    if (host != kNoHost && hosts_[host].frozen_until > now_) {
      entry.key() = hosts_[host].frozen_until;
      stage_.agenda.insert(std::move(entry));
    } else {
      work();
    }
  }
  referee_.all_over();
  return referee_;
}

void World::boot(int host) {
  Host& self = hosts_[host];
  if (self.launcher) return;
  self.id = stage_.next_id++;
  self.goodbye.reset();
  self.tick_at = kNever;
  const bool claims = host == 0 || scenario_.claim_ranks;
  NodeIdentity identity{self.id,
                        claims ? std::optional(host) : std::nullopt,
                        address_of(host),
                        address_of(host),
                        host == 0,
                        {},
                        address_of(host) + ":6169",
                        cat("key of ", self.id)};
  identity.gate.keys_are_public = scenario_.has_stranger;
  identity.address_is_guess = scenario_.leader_guesses && host == 0;
  for (const std::string& listed : network_.connect(host)) identity.gate.addresses.insert(listed);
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
  const Duration lag = scenario_.lag > 0s ? random_.up_to(scenario_.lag) : 0s;
  stage_.at(self.tick_at + lag, host, [this, host, wanted = self.tick_at] {
    if (hosts_[host].tick_at != wanted) return;
    hosts_[host].tick_at = kNever;
    deliver(host, event::Tick{});
  });
}

Answer World::act(int host, const action::SendToLeader& send) {
  if (const auto* report = std::get_if<Report>(&send.message)) {
    if (report->ending && std::holds_alternative<reason::Bug>(report->ending->reason))
      referee_.expect(false, reason_of(*report->ending), host);
    give_notice_if_done(host, *report);
  }
  return network_.act(host, send);
}

Answer World::act(int host, const action::SendToNode& send) {
  if (const auto* directive = std::get_if<Directive>(&send.message)) {
    stall_before_an_early_fault(host, *directive);
    if (directive->lease && run_ == 0) run_ = directive->run;
    if (directive->lease && directive->run != run_) {
      stage_.at(now_, host, [this, host] { end_second_job(host); });
      return {};
    }
  }
  return network_.act(host, send);
}

Answer World::act(int host, const action::KeepGoodbye& kept) {
  hosts_[host].goodbye = kept;
  return {};
}

/// The first address has come back, and has heard nothing of the job.
void World::end_second_job(int host) {
  if (!hosts_[host].launcher) return;
  const auto could_tell = [&](const Host& other) {
    const auto other_host = static_cast<int>(&other - hosts_.data());
    return other_host != host && other.launcher && other.goodbye &&
           !other.launcher->node().has_verdict() &&
           std::max(other.frozen_until, network_.sound_since(other_host)) + 1s < now_;
  };
  const Host& self = hosts_[host];
  const bool sound = !network_.was_split() && scenario_.loss_percent == 0 &&
                     std::max(self.frozen_until, network_.sound_since(host)) + 1s < now_;
  referee_.expect(!sound || scenario_.spec.cluster.other_masters.empty() ||
                      std::ranges::none_of(hosts_, could_tell),
                  "a job that can be found is not founded again", host);
  end_psrun(host);
}

Answer World::act(int host, const action::SendToRole& send) {
  if (!send.route.empty()) referee_.answered(host, send.route);
  return {};
}

Answer World::act(int host, const action::Answer& request) {
  const Relay& asked = request.relay;
  return event::Relayed{
      {.from = asked.to, .to = asked.from, .asker = asked.asker, .answer = cat(host)}};
}

Answer World::act(int host, const action::ClaimPorts& request) {
  referee_.expect(
      host > 0 || !scenario_.leader_guesses || hosts_.size() == 1 || hosts_[0].was_reached,
      "a leader offers no address that it has only guessed");
  referee_.ranked(host, request.position.rank);
  if (scenario_.story == Scenario::Story::kChaos && random_.chance(1))
    return event::Trouble{kExitCannotGoOn, "no free port"};
  return event::PortsClaimed{make_offer(scenario_.spec, request.position,
                                        {.address = address_of(host)},
                                        [](int, bool) { return true; })};
}

Answer World::act(int host, const action::Prepare& request) {
  hosts_[host].plan = request.plan;
  hosts_[host].attempt = request.attempt;
  kernel_.begin_attempt(host);
  members_.prepared(host);
  referee_.prepared(host, request);
  if (request.attempt >= attempts_struck_ &&
      request.attempt < std::ssize(scenario_.fault_in_attempt)) {
    attempts_struck_ = request.attempt + 1;
    const Fault& fault = scenario_.fault_in_attempt[request.attempt];
    stage_.at(now_ + fault.at, kNoHost, [this, &fault, attempt = request.attempt] {
      if (referee_.runs_undisturbed(attempt)) strike_if_bearable(fault);
    });
  }
  hosts_[host].awaits_sidecar = scenario_.spec.framework->sidecar != nullptr;
  stage_.at(now_ + random_.up_to(100ms), host, [=, this, id = hosts_[host].id] {
    if (hosts_[host].id != id || hosts_[host].plan != request.plan) return;
    if (std::exchange(hosts_[host].awaits_sidecar, false)) deliver(host, event::SidecarReady{});
  });
  return {};
}

Answer World::act(int host, const action::Spawn& request) {
  members_.started(host, request);
  return kernel_.act(host, request);
}

Answer World::act(int host, const action::WriteDepartures& request) {
  referee_.expect(hosts_[host].attempt == hosts_[host].launcher->node().attempt(),
                  "departures go into their own attempt's file", host);
  if (host >= DepartureReferee::kHostsWatched || scenario_.survives) return {};
  for (const Departure& line : request.lines(*hosts_[host].plan))
    referee_.departures().wrote(host, line);
  return {};
}

Answer World::act(int host, const action::OpenLogs& /*request*/) {
  referee_.joined(host);
  return {};
}

Answer World::act(int host, const action::Finish& finish) {
  referee_.finished(host, finish);
  return {};
}

Answer World::act(int host, const JobEvent& event) {
  if (const auto* cut_off = std::get_if<job_event::CutOff>(&event))
    referee_.membership().lost_touch(host, std::get<reason::LeaderLost>(cut_off->cause.reason));
  if (std::holds_alternative<job_event::FailedToStop>(event)) referee_.told_of_failed_save();
  referee_.told(host, notice_of(event, scenario_.spec).text);
  return {};
}

Answer World::act(int host, const Milestone& milestone) {
  if (host == 0) referee_.recorded(milestone);
  return {};
}

void World::end_psrun(int host) {
  hosts_[host].launcher.reset();
  kernel_.kill_all(host);
  referee_.ended(host);
  network_.hang_up(host);
}

/// The plan is then the last that its followers hear of it.
void World::stall_before_an_early_fault(int leader, const Directive& directive) {
  const int attempt = directive.attempt;
  if (!directive.plan || attempt < attempts_stalled_ ||
      attempt >= std::ssize(scenario_.fault_in_attempt))
    return;
  attempts_stalled_ = attempt + 1;
  if (scenario_.fault_in_attempt[attempt].at <= kSlowExec)
    hosts_[leader].frozen_until = now_ + kSlowExec;
}

/// Random times hardly ever fall between the end of a node's work and that of the job.
void World::give_notice_if_done(int host, const Report& report) {
  if (scenario_.story != Scenario::Story::kResize || host < scenario_.spec.cluster.min_nodes ||
      !report.state.all_succeeded || report.ending || !random_.chance(20))
    return;
  stage_.at(now_, kNoHost, [this, host] { strike({Fault::Kind::kNotice, host, now_, 1s}); });
}

void World::strike_if_bearable(Fault fault) {
  using enum Fault::Kind;
  const bool says_goodbye =
      fault.kind == kNotice || fault.kind == kGuardianKilled || fault.kind == kSupervisorKilled;
  const int left = referee_.roster_size() - 1;
  if (left >= scenario_.spec.cluster.min_nodes && (says_goodbye || left >= 2)) strike(fault);
}

void World::strike(Fault fault) {
  if (fault.host == Fault::kLeader) fault.host = referee_.leader();
  const int host = fault.host;
  if (!hosts_[host].launcher) return;
  referee_.struck(fault);
  switch (fault.kind) {
    case Fault::Kind::kNotice:
      stage_.at(now_ + fault.lasts, host, [this, host] { boot(host); });
      return stage_.at(now_, host, [this, host] {
        deliver(host, event::StopRequested{SIGTERM, "SIGTERM"});
      });
    case Fault::Kind::kSplit:
    case Fault::Kind::kOneWaySplit:
    case Fault::Kind::kDeaf:
    case Fault::Kind::kMute:
    case Fault::Kind::kPartition:
    case Fault::Kind::kReset: return network_.strike(fault);
    case Fault::Kind::kSupervisorKilled:
      referee_.endings().killed(host, hosts_[host].goodbye.has_value());
      if (const auto& kept = hosts_[host].goodbye) {
        for (const std::string& endpoint : kept->endpoints)
          act(host, action::Call{endpoint, kept->goodbye});
      }
      [[fallthrough]];
    case Fault::Kind::kCrash:
      if (scenario_.story > Scenario::Story::kChaos && !scenario_.survives)
        kernel_.lose_peers_on(host);
      end_psrun(host);
      if (host != 0 || scenario_.spec.cluster.elastic())
        stage_.at(now_ + fault.lasts, host, [this, host] { boot(host); });
      return;
    case Fault::Kind::kGuardianKilled:
      return stage_.at(now_, host, [this, host] { deliver(host, event::Abandoned{}); });
    case Fault::Kind::kFreeze: hosts_[host].frozen_until = now_ + fault.lasts; return;
    case Fault::Kind::kStopRequest:
      return stage_.at(now_, host, [this, host] {
        if (random_.chance(30)) return deliver(host, event::Asked{cat(host), {.what = "stop"}});
        deliver(host, event::StopRequested{SIGTERM, "SIGTERM"});
      });
    case Fault::Kind::kCtrlZ:
      for (const bool suspended : {true, false}) {
        stage_.at(now_ + (suspended ? 0s : fault.lasts), host, [this, host, suspended] {
          referee_.suspended(host, suspended);
          deliver(host, event::Suspended{suspended});
        });
      }
      return;
    case Fault::Kind::kUserSignal:
      return stage_.at(now_, host, [this, host] { deliver(host, event::UserSignal{SIGUSR1}); });
    case Fault::Kind::kQuestion:
      return stage_.at(now_, host, [this, host, other = random_.below(std::ssize(hosts_))] {
        deliver(host, event::Asked{cat(host), {.what = "processes", .node = other}});
      });
  }
}

}  // namespace psrun::sim

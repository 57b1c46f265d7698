// The simulated network.

#include "sim/world.hpp"

namespace psrun::sim {

constexpr const char* kStranger = "stranger";

Route World::route_of(int host) const { return cat(host, "/", hosts_[host].connection); }

bool World::reaches(int from, int to) const {
  const Host& sender = hosts_[from];
  const Host& receiver = hosts_[to];
  const auto divides = [&](const Fault& split) {
    const bool from_inside = (split.side >> from & 1U) != 0;
    return now_ < split.at + split.lasts && from_inside != ((split.side >> to & 1U) != 0) &&
           (from_inside || split.kind == Fault::Kind::kSplit);
  };
  return from == to || (now_ >= std::max({sender.cut_until, receiver.cut_until, sender.mute_until,
                                          receiver.deaf_until}) &&
                        std::ranges::none_of(splits_, divides));
}

/// `owner` has made the connection.
void World::transmit(int from, int to, const std::function<void()>& arrive, int owner) {
  if (from == to) return at(now_, to, arrive);
  if (!reaches(from, to) || random_.chance(scenario_.loss_percent)) return;
  do {
    at(now_ + random_.up_to(scenario_.delay), to, arrive);
  } while (random_.chance(scenario_.duplicate_percent));
  if (!random_.chance(scenario_.duplicate_percent)) return;
  // A copy that turns up long after, perhaps in the next attempt. It dies with its connection.
  at(now_ + random_.up_to(4s), to, [this, owner, arrive, id = hosts_[owner].id] {
    if (hosts_[owner].launcher && hosts_[owner].id == id) arrive();
  });
}

World::Answer World::act(int host, const action::SendToLeader& send) {
  if (const auto* report = std::get_if<Report>(&send.message)) give_notice_if_done(host, *report);
  const int leader = hosts_[host].follows;
  if (leader < 0) return {};
  if (!hosts_[leader].launcher && random_.chance(30)) return event::KeysRefused{};
  std::visit(
      [&]<typename Message>(const Message& sent) {
        const Message message =
            scenario_.through_wire
                ? std::get<Message>(decode_from_node(encode(sent), scenario_.spec))
                : sent;
        const auto arrival = std::make_shared<Event>();
        if constexpr (std::is_same_v<Message, Report>) {
          *arrival =
              event::Reported{route_of(host), message, host == leader ? "" : address_of(host)};
        } else {
          *arrival = event::RelayPassing{route_of(host), message};
        }
        transmit(
            host, leader, [this, leader, arrival] { deliver(leader, *arrival); }, host);
      },
      send.message);
  return {};
}

/// It has the channel's keys and the run's id, and asks for a seat and for the job's end.
void World::intrude() {
  const Cause stop{Cause::Kind::kStopRequest, 130, reason::Stopped{kStranger}};
  Report report{.node = ~0ULL,
                .sequence = ~0ULL,
                .hello = Hello{describe_job(scenario_.spec)},
                .ending = stop};
  deliver(0, event::Reported{kStranger, report, "10.9.9.9"});
  const bool seats_taken = scenario_.story < Scenario::Story::kRecovery && hosts_[0].attempt >= 0;
  if (seats_taken) deliver(0, event::Reported{kStranger, report, address_of(0)});
  report.node = hosts_[0].id;
  deliver(0, event::Reported{kStranger, report, address_of(0)});
  deliver(0, event::RelayPassing{kStranger, {.question = Question{.what = "stop"}}});
  deliver(0, event::ElectionHeard{kStranger,
                                  {.node = report.node, .run = report.node, .goodbye = stop}});
}

World::Answer World::act(int leader, const action::SendToNode& send) {
  if (const auto* directive = std::get_if<Directive>(&send.message))
    stall_before_an_early_fault(leader, *directive);
  if (send.route == kStranger) {
    const auto* answer = std::get_if<Directive>(&send.message);
    referee_.expect(answer != nullptr && answer->refusal && answer->server_key.empty(),
                    "a stranger hears nothing but a refusal");
    return {};
  }
  const int host = std::stoi(send.route);
  const bool on_call = send.route.ends_with("call");
  if (const auto* election = std::get_if<ElectionMessage>(&send.message)) {
    if (on_call || send.route == route_of(host)) send_election_message(leader, host, "", *election);
    return {};
  }
  const auto arrival = std::make_shared<Event>();
  if (const auto* directive = std::get_if<Directive>(&send.message)) {
    if (directive->lease && run_ == 0) run_ = directive->run;
    if (directive->lease && directive->run != run_) {
      at(now_, leader, [this, leader] { end_second_job(leader); });
      return {};
    }
    referee_.dispatched(leader, *directive);
    *arrival = event::Heard{
        scenario_.through_wire
            ? std::get<Directive>(decode_from_leader(encoder_.encode(*directive), scenario_.spec))
            : *directive};
  } else {
    *arrival = event::Relayed{std::get<Relay>(send.message)};
  }
  const auto arrive = [this, host, route = send.route, arrival] {
    if (route == route_of(host)) deliver(host, *arrival);
  };
  transmit(leader, host, arrive, host);
  return {};
}

void World::send_election_message(int from, int to, const Route& route,
                                  const ElectionMessage& election) {
  const auto arrival = std::make_shared<const Event>(event::ElectionHeard{
      route, scenario_.through_wire
                 ? std::get<ElectionMessage>(decode_from_node(encode(election), scenario_.spec))
                 : election});
  const auto arrive = [this, to, arrival, id = hosts_[to].id] {
    if (hosts_[to].id == id) deliver(to, *arrival);
  };
  // It is said only once, and TCP loses nothing on a sound network.
  if (election.goodbye && reaches(from, to))
    return at(now_ + random_.up_to(scenario_.delay), to, arrive);
  transmit(from, to, arrive, from);
}

World::Answer World::act(int host, const action::Call& call) {
  referee_.expect(!call.endpoint.empty(), "a call has an address", host);
  if (!call.endpoint.empty())
    send_election_message(host, host_at(call.endpoint), cat(host, "/call"), call.message);
  return {};
}

World::Answer World::act(int host, const action::Follow& follow) {
  Host& self = hosts_[host];
  if (const int last = self.follows; last >= 0 && last != host && reaches(host, last)) {
    at(now_ + scenario_.delay, last,
       [this, last, route = route_of(host)] { deliver(last, event::RouteDropped{route}); });
  }
  ++self.connection;
  self.follows = host_at(follow.endpoint);
  return {};
}

World::Answer World::act(int host, const action::Lead& /*lead*/) {
  return act(host, action::Follow{address_of(host)});
}

/// Both sides see that, after what was sent before it.
void World::close_line(int follower) {
  const int leader = hosts_[follower].follows;
  if (leader < 0 || leader == follower || !reaches(follower, leader) || !reaches(leader, follower))
    return;
  at(now_ + scenario_.delay, kNoHost,
     [this, follower, leader, route = route_of(follower), id = hosts_[follower].id] {
       const bool current = route == route_of(follower);
       if (current) ++hosts_[follower].connection;
       at(now_, leader, [this, leader, route] { deliver(leader, event::RouteDropped{route}); });
       at(now_, follower, [this, follower, leader, id] {
         if (hosts_[follower].id == id && hosts_[follower].follows == leader)
           deliver(follower, event::LinkDropped{});
       });
     });
}

void World::hang_up(int host) {
  for (int follower = 0; follower < std::ssize(hosts_); ++follower) {
    if (follower == host || hosts_[follower].follows == host) close_line(follower);
  }
}

}  // namespace psrun::sim

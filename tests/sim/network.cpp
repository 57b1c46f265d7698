#include "sim/network.hpp"

namespace psrun::sim {

constexpr const char* kStranger = "stranger";

Route Network::route_of(int host) const { return cat(host, "/", links_[host].connection); }

bool Network::reaches(int from, int to) const {
  const Link& sender = links_[from];
  const Link& receiver = links_[to];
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
void Network::transmit(int from, int to, const std::function<void()>& arrive, int owner) {
  if (from == to) return stage_.at(now_, to, arrive);
  if (!reaches(from, to) || random_.chance(scenario_.loss_percent)) return;
  do {
    stage_.at(now_ + random_.up_to(scenario_.delay), to, arrive);
  } while (random_.chance(scenario_.duplicate_percent));
  if (!random_.chance(scenario_.duplicate_percent)) return;
  // A copy that turns up long after, perhaps in the next attempt. It dies with its connection.
  stage_.at(now_ + random_.up_to(4s), to, [this, owner, arrive, id = hosts_[owner].id] {
    if (hosts_[owner].launcher && hosts_[owner].id == id) arrive();
  });
}

Answer Network::act(int host, const action::SendToLeader& send) {
  const int leader = links_[host].follows;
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
            host, leader, [this, leader, arrival] { receive(leader, *arrival); }, host);
      },
      send.message);
  return {};
}

/// It has the channel's keys and the run's id, and asks for a seat and for the job's end.
void Network::intrude() {
  hosts_[0].was_reached = true;
  const Cause stop{Cause::Kind::kStopRequest, 130, reason::Stopped{kStranger}};
  Report report{.node = ~0ULL,
                .sequence = ~0ULL,
                .hello = Hello{describe_job(scenario_.spec)},
                .ending = stop};
  stage_.deliver(0, event::Reported{kStranger, report, "10.9.9.9"});
  const bool seats_taken = scenario_.story < Scenario::Story::kRecovery && hosts_[0].attempt >= 0;
  if (seats_taken) stage_.deliver(0, event::Reported{kStranger, report, address_of(0)});
  report.node = hosts_[0].id;
  stage_.deliver(0, event::Reported{kStranger, report, address_of(0)});
  stage_.deliver(0, event::RelayPassing{kStranger, {.question = Question{.what = "stop"}}});
  stage_.deliver(0, event::ElectionHeard{
                        kStranger, {.node = report.node, .run = report.node, .goodbye = stop}});
}

Answer Network::act(int leader, const action::SendToNode& send) {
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
    referee_.dispatched(leader, *directive);
    *arrival = event::Heard{
        scenario_.through_wire
            ? std::get<Directive>(decode_from_leader(encoder_.encode(*directive), scenario_.spec))
            : *directive};
  } else {
    *arrival = event::Relayed{std::get<Relay>(send.message)};
  }
  const auto arrive = [this, host, route = send.route, arrival] {
    if (route == route_of(host)) stage_.deliver(host, *arrival);
  };
  transmit(leader, host, arrive, host);
  return {};
}

void Network::send_election_message(int from, int to, const Route& route,
                                    const ElectionMessage& election) {
  const auto arrival = std::make_shared<const Event>(event::ElectionHeard{
      route, scenario_.through_wire
                 ? std::get<ElectionMessage>(decode_from_node(encode(election), scenario_.spec))
                 : election});
  const auto arrive = [this, to, arrival, id = hosts_[to].id] {
    if (hosts_[to].id == id) stage_.deliver(to, *arrival);
  };
  // It is said only once, and TCP loses nothing on a sound network.
  if (election.goodbye && reaches(from, to))
    return stage_.at(now_ + random_.up_to(scenario_.delay), to, arrive);
  transmit(from, to, arrive, from);
}

Answer Network::act(int host, const action::Call& call) {
  referee_.expect(!call.endpoint.empty(), "a call has an address", host);
  if (!call.endpoint.empty())
    send_election_message(host, host_at(call.endpoint), cat(host, "/call"), call.message);
  return {};
}

Answer Network::act(int host, const action::Follow& follow) {
  Link& self = links_[host];
  if (const int last = self.follows; last >= 0 && last != host && reaches(host, last)) {
    stage_.at(now_ + scenario_.delay, last, [this, last, route = route_of(host)] {
      stage_.deliver(last, event::RouteDropped{route});
    });
  }
  ++self.connection;
  self.follows = host_at(follow.endpoint);
  links_[self.follows].was_dialled = true;
  return {};
}

Answer Network::act(int host, const action::Lead& /*lead*/) {
  return act(host, action::Follow{address_of(host)});
}

/// Both sides see that, after what was sent before it.
void Network::close_line(int follower) {
  const int leader = links_[follower].follows;
  if (leader < 0 || leader == follower || !reaches(follower, leader) || !reaches(leader, follower))
    return;
  stage_.at(now_ + scenario_.delay, kNoHost,
            [this, follower, leader, route = route_of(follower), id = hosts_[follower].id] {
              const bool current = route == route_of(follower);
              if (current) ++links_[follower].connection;
              stage_.at(now_, leader, [this, leader, route] {
                stage_.deliver(leader, event::RouteDropped{route});
              });
              stage_.at(now_, follower, [this, follower, leader, id] {
                if (hosts_[follower].id == id && links_[follower].follows == leader)
                  stage_.deliver(follower, event::LinkDropped{});
              });
            });
}

void Network::hang_up(int host) {
  for (int follower = 0; links_[host].was_dialled && follower < std::ssize(hosts_); ++follower) {
    if (links_[follower].follows == host) close_line(follower);
  }
  close_line(host);
}

Strings Network::connect(int host) {
  const ClusterSpec& cluster = scenario_.spec.cluster;
  Link& link = links_[host];
  ++link.connection;
  links_[0].was_dialled = true;
  link.follows = host == 0 && cluster.elastic() ? kNoHost : 0;
  Names& names = link.names.emplace(stage_);
  if (scenario_.stale_names && host > 0)
    seek_leader(host, std::make_shared<LeaderSearch>(scenario_.spec, names,
                                                     names.address_of(cluster.leader), now_));
  Strings listed;
  if (!scenario_.has_stranger || host > 0) return listed;
  for (int rank = 0; rank < std::ssize(hosts_); ++rank)
    listed.push_back(names.address_of(name_of(rank)));
  if (scenario_.stale_names) link.listed.emplace(cluster, names, listed);
  return listed;
}

void Network::seek_leader(int host, const std::shared_ptr<LeaderSearch>& search) {
  links_[host].follows =
      is_stale(search->endpoint().host) ? kNoHost : host_at(search->endpoint().host);
  if (links_[host].follows != kNoHost) return;
  stage_.at(search->next_deadline(), host, [=, this, id = hosts_[host].id] {
    if (hosts_[host].id != id) return;
    search->advance(now_, false);
    seek_leader(host, search);
  });
}

void Network::receive(int leader, Event event) {
  auto* reported = std::get_if<event::Reported>(&event);
  if (std::optional<ListedHosts>& listed = links_[leader].listed; listed && reported != nullptr) {
    const std::optional<std::string> peer = listed->as_listed(now_, reported->peer);
    if (!peer) return;
    reported->peer = *peer;
  }
  if (reported != nullptr && !reported->peer.empty()) hosts_[leader].was_reached = true;
  stage_.deliver(leader, std::move(event));
}

void Network::strike(Fault fault) {
  Link& link = links_[fault.host];
  switch (fault.kind) {
    case Fault::Kind::kDeaf: link.deaf_until = now_ + fault.lasts; return;
    case Fault::Kind::kMute: link.mute_until = now_ + fault.lasts; return;
    case Fault::Kind::kPartition: link.cut_until = now_ + fault.lasts; return;
    case Fault::Kind::kReset: return hang_up(fault.host);
    default: fault.side |= 1U << fault.host; return splits_.push_back(fault);
  }
}

}  // namespace psrun::sim

#include "ps/core/client_core.hpp"

#include <utility>

namespace psrun::ps {
namespace {

using namespace std::chrono_literals;

constexpr Milliseconds kProbeInterval = 5s;
constexpr Milliseconds kOverdue = 30s;

// Without psrun's word, a server that is not back so soon is taken to be dead.
constexpr Milliseconds kReconnectWait = 1s;

constexpr Milliseconds kSuccessorWait = 3s;

// A server hangs up on a wrong key without a word. Resets do not hit so many handshakes in a row.
constexpr int kHangUpsOfAWrongKey = 8;

constexpr const char* kGone = " is gone: connection closed";

}  // namespace

ClientCore::ClientCore(ClientSetup setup)
    : setup_(std::move(setup)), links_(setup_.job.server_count) {}

ClientActions ClientCore::step(ClientEvent event) {
  if (loss_.empty()) std::visit([this](auto& happening) { on(happening); }, event);
  return std::exchange(out_, {});
}

std::optional<uint32_t> ClientCore::awaited() const {
  const auto first = std::ranges::find_if(links_, &Link::owes);
  if (first == links_.end() || !loss_.empty()) return std::nullopt;
  return first - links_.begin();
}

void ClientCore::on(const Opened& /*event*/) {
  for (uint32_t server = 0; server < links_.size(); ++server) dial(server);
}

std::string ClientCore::describe(uint32_t server) const {
  const uint32_t process = placement_.slots[server].primary();
  return "server " + std::to_string(process) + " at " + placement_.servers.at(process).endpoint;
}

uint64_t ClientCore::rounds() const {
  return std::ranges::min_element(links_, {}, [](auto& each) { return each.rounds.everywhere; })
      ->rounds.everywhere;
}

void ClientCore::send(uint32_t server, const Request& request) {
  Request signed_request = request;
  // An earlier connection may still be reading the head.
  if (request.header().session != 0) signed_request.head = Frame(request.head.bytes());
  Header& header = signed_request.header();
  header.job = setup_.job.id;
  header.epoch = setup_.job.epoch;
  header.trainer = setup_.trainer;
  header.session = setup_.session;
  header.slot = server;
  header.term = placement_.slots[server].term;
  out_.emplace_back(Send{server, std::move(signed_request)});
}

void ClientCore::dial(uint32_t server) {
  Link& link = links_[server];
  link.must_dial = false;
  const Hello hello{setup_.job.trainer_count,
                    setup_.job.server_count,
                    server,
                    setup_.life,
                    setup_.synchronous,
                    link.joined,
                    setup_.job.slots_move};
  const Request request = Request::of(Op::kHello, 0, Frame(packed(hello)));
  request.header().connection = ++link.connection;
  out_.emplace_back(Dial{server, placement_.slots[server].primary()});
  send(server, request);
}

void ClientCore::on(Submitted& event) {
  Link& link = links_[event.server];
  Header& header = event.request.header();
  if (link.departed && header.op == Op::kFinish) return;
  header.answered = link.sequence - link.pending.size();
  header.sequence = ++link.sequence;
  link.pending.push_back({std::move(event.request), std::move(event.on_answer)});
  if (link.departed) return lose(event.server, kGone);
  send_pending(event.server);
}

// After a trainer's loss some servers may have completed a barrier that others have not. All are
// asked for that one again, so that they stay in step.
void ClientCore::on(Arrived& event) {
  Arrival& arrival = event.arrival;
  const bool everywhere = arrival.everywhere;
  const size_t servers = everywhere ? links_.size() : 1;
  uint64_t round = UINT64_MAX;
  for (size_t i = 0; i < servers; ++i) round = std::min(round, links_[i].rounds.of(everywhere) + 1);
  arrival.round = round;
  const auto on_answer = [this, everywhere, round, tell = std::move(event.on_answer)](
                             uint32_t server, Status status, Bytes result) {
    Link& link = links_[server];
    if (completes_barrier(status) && link.rounds.of(everywhere) < round) {
      link.rounds.of(everywhere) = round;
      if (everywhere) link.holds.clear();
    }
    tell(server, status, result);
    if (!completes_barrier(status)) withdraw();
  };
  for (uint32_t server = 0; server < servers && loss_.empty(); ++server) {
    Submitted submitted{server, Request::of(Op::kArrive, 0, Frame(packed(arrival))), on_answer};
    on(submitted);
    arrival.values.clear();  // Server 0 adds them up.
  }
}

// Servers hear of a loss at different times. Two trainers that were turned away by one each would
// otherwise wait for each other at the other.
void ClientCore::withdraw() {
  for (uint32_t server = 0; server < links_.size(); ++server) {
    const std::deque<Pending>& pending = links_[server].pending;
    if (pending.empty() || pending.back().request.header().op != Op::kArrive) continue;
    Submitted submitted{server, Request::of(Op::kWithdraw), [](uint32_t, Status, Bytes) {}};
    on(submitted);
  }
}

// A read that is repeated is carried out again, so no later change may overtake its answer.
void ClientCore::send_pending(uint32_t server) {
  Link& link = links_[server];
  for (; link.up && link.sent < link.pending.size(); ++link.sent) {
    const Request& request = link.pending[link.sent].request;
    const bool reads = only_reads(request.header().op);
    if (!reads && link.reads_sent > 0) return;
    link.reads_sent += reads;
    send(server, request);
  }
}

void ClientCore::on(const Closing& /*event*/) {
  if (setup_.psrun_tells_departures || setup_.trainer == kReader) return;
  for (uint32_t server = 0; server < links_.size(); ++server) {
    if (links_[server].up) send(server, Request::of(Op::kBye));
  }
}

void ClientCore::on(const Received& event) {
  Link& link = links_[event.server];
  link.silent = {};
  Bytes result = event.frame.bytes();
  const auto status = take<Status>(result);
  if (status == Status::kRefused) return lose(event.server, ": " + std::string(as_text(result)));
  const auto sequence = take<uint64_t>(result);
  if (status == Status::kWelcome) {
    take_welcome(event.server, result);
  } else if (status == Status::kMissing) {
    if (!result.empty()) warn_of_wait(as_text(result));
  } else if (link.sent > 0 && sequence == link.pending.front().request.header().sequence) {
    take_answer(event.server, status, result);
  }
}

void ClientCore::take_welcome(uint32_t server, Bytes result) {
  Link& link = links_[server];
  // The connection may have closed behind it.
  if (link.must_dial || std::exchange(link.up, true)) return;
  link.connected = true;
  link.hang_ups = 0;
  link.unreachable = {};
  if (!std::exchange(link.joined, true)) {
    auto welcome = unpacked<Welcome>(result);
    link.rounds = welcome.rounds;
    welcome_.updated |= welcome.updated;
    if (server == 0) welcome_.sums = std::move(welcome.sums);
    waited_ = {};
  }
  for (const Request& hold : link.holds) send(server, hold);
  send_pending(server);
}

void ClientCore::take_answer(uint32_t server, Status status, Bytes result) {
  Link& link = links_[server];
  const Pending answered = std::move(link.pending.front());
  const Op op = answered.request.header().op;
  link.pending.pop_front();
  --link.sent;
  link.reads_sent -= only_reads(op);
  if (op == Op::kHold && status == Status::kOk && setup_.servers_come_back) {
    link.holds.push_back(answered.request);
  }
  if (op == Op::kFinish) link.holds.clear();
  waited_ = {};
  warned_ = false;
  send_pending(server);
  answered.on_answer(server, status, result);
}

void ClientCore::on(const Disconnected& event) {
  Link& link = links_[event.server];
  link.connected = false;
  link.sent = link.reads_sent = 0;
  if (std::exchange(link.up, false)) return dial(event.server);
  link.must_dial = true;  // After a pause, since it may hang up again.
  if (++link.hang_ups >= kHangUpsOfAWrongKey && !link.joined) {
    lose(event.server, " is gone, or has another PSRUN_SERVER_KEY: connection closed");
  }
}

void ClientCore::on(const Departure& departure) {
  if (departure.how == Departure::How::kRestarting) return;
  if (setup_.job.slots_move) return void(gone_.emplace(departure.index, departure.life));
  if (departure.index >= links_.size()) return;
  links_[departure.index].departed = true;
  if (links_[departure.index].owes()) lose(departure.index, kGone);
}

void ClientCore::on(Placement& placement) {
  const Placement before = std::exchange(placement_, std::move(placement));
  for (uint32_t server = 0; server < links_.size(); ++server) {
    if (placement_.slots.at(server).term == before.slots[server].term) continue;
    Link& link = links_[server];
    link.up = link.connected = false;
    link.sent = link.reads_sent = 0;
    link.hang_ups = 0;
    link.unreachable = link.silent = {};
    dial(server);
  }
}

void ClientCore::on(const Regrouped& event) {
  for (Link& link : links_) {
    link.rounds = event.rounds;
    link.holds.clear();
  }
}

bool ClientCore::is_orphan(uint32_t server) const {
  return std::ranges::all_of(placement_.slots[server].holders, [this](uint32_t holder) {
    return gone_.contains({holder, placement_.servers.at(holder).life});
  });
}

void ClientCore::on(const Waited& event) {
  for (uint32_t server = 0; server < links_.size(); ++server) watch_connection(server, event.time);
  const Milliseconds before = std::exchange(waited_, waited_ + event.time);
  if (waited_ / kProbeInterval != before / kProbeInterval) probe();
}

// A server that is only suspended is still connected to, by its host's kernel.
void ClientCore::watch_connection(uint32_t server, Milliseconds time) {
  Link& link = links_[server];
  if (link.must_dial) dial(server);
  if (!link.owes()) return;
  link.silent += time;
  // Word of a server's end may come before that of its successor.
  link.orphaned = is_orphan(server) ? link.orphaned + time : Milliseconds();
  if (link.orphaned >= kSuccessorWait) return lose(server, kGone);
  if (link.connected) return;
  link.unreachable += time;
  if (link.joined && !setup_.psrun_tells_departures && !setup_.servers_come_back) {
    if (link.unreachable >= kReconnectWait) lose(server, kGone);
  } else if (link.unreachable >= setup_.connect_timeout) {
    lose(server, " did not answer in time: connection refused or blocked");
  }
}

// Server 0 is probed in any case, which tells those who wait for this trainer that it lives.
void ClientCore::probe() {
  bool overdue = waited_ >= kOverdue;
  for (uint32_t server = 0; server < links_.size() && overdue; ++server) {
    if (links_[server].owes() && links_[server].silent >= 3 * kProbeInterval) {
      warn_of_wait("pserver." + std::to_string(placement_.slots[server].primary()) +
                   ", which does not answer");
    }
  }
  for (uint32_t server = 0; server < links_.size(); ++server) {
    const Link& link = links_[server];
    if (!link.up || (server > 0 && !link.owes())) continue;
    const bool asks = link.owes() && std::exchange(overdue, false) && !warned_;
    send(server, Request::of(Op::kProbe, 0, Frame(packed(asks))));
  }
}

void ClientCore::warn_of_wait(std::string_view whom) {
  if (waited_ < kOverdue || std::exchange(warned_, true)) return;
  out_.emplace_back(Warn{"has waited " + std::to_string(waited_ / 1s) + " s" +
                         (call_ != nullptr ? std::string(" in ") + call_ : "") + " for " +
                         std::string(whom)});
}

// A server may end as soon as it has heard that the last trainer has finished.
void ClientCore::lose(uint32_t server, const std::string& why) {
  Link& link = links_[server];
  const auto is = [](Op op) { return [op](auto& each) { return each.request.header().op == op; }; };
  if (link.joined && link.holds.empty() && std::ranges::all_of(link.pending, is(Op::kFinish))) {
    link = {.joined = true, .departed = true};
    return;
  }
  if (!loss_.empty()) return;
  loss_ = describe(server) + why;
  const bool pushed = std::ranges::any_of(links_, [&](const Link& each) {
    return std::ranges::any_of(each.pending, is(Op::kPush)) ||
           std::ranges::any_of(each.pending, is(Op::kHold));
  });
  if (pushed) loss_ += "; the last push may not have been applied";
  for (Link& each : links_) each = {.joined = true};
}

}  // namespace psrun::ps

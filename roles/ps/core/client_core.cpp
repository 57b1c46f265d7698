#include "ps/core/client_core.hpp"

#include <utility>

namespace psrun::ps {
namespace {

using namespace std::chrono_literals;

constexpr Milliseconds kProbeInterval = 5s;
constexpr Milliseconds kOverdue = 30s;

// Without psrun's word, a server that is not back so soon is taken to be dead.
constexpr Milliseconds kReconnectWait = 1s;

// A server hangs up on a wrong key without a word. Resets do not hit so many handshakes in a row.
constexpr int kHangUpsOfAWrongKey = 8;

constexpr const char* kGone = " is gone: connection closed";

}  // namespace

std::string describe_server(const ClientSetup& setup, uint32_t server) {
  return "server " + std::to_string(server) + " at " + setup.endpoints[server];
}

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

void ClientCore::sign(Header& header) const {
  header.job = setup_.job.id;
  header.epoch = setup_.job.epoch;
  header.trainer = setup_.trainer;
  header.session = setup_.session;
}

Request ClientCore::signed_request(Op op, Frame body) const {
  Request request = Request::of(op, 0, std::move(body));
  sign(request.header());
  return request;
}

void ClientCore::dial(uint32_t server) {
  Link& link = links_[server];
  link.must_dial = false;
  const Hello hello{setup_.job.trainer_count,
                    setup_.job.server_count,
                    server,
                    setup_.life,
                    setup_.synchronous,
                    link.joined};
  const Request request = signed_request(Op::kHello, Frame(packed(hello)));
  request.header().connection = ++link.connection;
  out_.insert(out_.end(), {Dial{server}, Send{server, request}});
}

void ClientCore::on(Submitted& event) {
  Link& link = links_[event.server];
  Header& header = event.request.header();
  if (link.departed && header.op == Op::kFinish) return;
  sign(header);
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
    out_.emplace_back(Send{server, request});
  }
}

void ClientCore::on(const Closing& /*event*/) {
  if (setup_.psrun_tells_departures || setup_.trainer == kReader) return;
  for (uint32_t server = 0; server < links_.size(); ++server) {
    if (links_[server].up) out_.emplace_back(Send{server, signed_request(Op::kBye)});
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
  for (const Request& hold : link.holds) out_.emplace_back(Send{server, hold});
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
  if (departure.index >= links_.size() || departure.how == Departure::How::kRestarting) return;
  links_[departure.index].departed = true;
  if (links_[departure.index].owes()) lose(departure.index, kGone);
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
      warn_of_wait("pserver." + std::to_string(server) + ", which does not answer");
    }
  }
  for (uint32_t server = 0; server < links_.size(); ++server) {
    const Link& link = links_[server];
    if (!link.up || (server > 0 && !link.owes())) continue;
    const bool asks = link.owes() && std::exchange(overdue, false) && !warned_;
    out_.emplace_back(Send{server, signed_request(Op::kProbe, Frame(packed(asks)))});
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
  loss_ = describe_server(setup_, server) + why;
  const bool pushed = std::ranges::any_of(links_, [&](const Link& each) {
    return std::ranges::any_of(each.pending, is(Op::kPush)) ||
           std::ranges::any_of(each.pending, is(Op::kHold));
  });
  if (pushed) loss_ += "; the last push may not have been applied";
  for (Link& each : links_) each = {.joined = true};
}

}  // namespace psrun::ps

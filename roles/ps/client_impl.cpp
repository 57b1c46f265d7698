#include "ps/client_impl.hpp"

#include <exception>
#include <random>
#include <utility>

#include "ps/journal.hpp"
#include "ps/shard.hpp"

namespace psrun::ps {
namespace {

constexpr size_t kMaxReasonBytes = 4096;
constexpr size_t kClosingSockets = 64;  // ZeroMQ counts those that it has yet to reap.

OnReply keep_sums(std::vector<double>& sums) {
  return [&sums](Bytes result) {
    const auto values = as_array<double>(result);
    sums.assign(values.begin(), values.end());
  };
}

}  // namespace

void check_size(size_t given, size_t needed) {
  if (given == needed) return;
  throw Error("expected " + std::to_string(needed) + " floats but got " + std::to_string(given));
}

uint64_t random_number() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

Client::Impl::Impl(const Identity& self, const ClientOptions& options)
    : synchronous(options.mode == Mode::kSync),
      trainer(options.read_only ? kReader : self.index),
      trainer_count(self.trainer_count),
      restarted(self.restart_count > 0),
      endpoints_(self.servers),
      job_id_(self.job_id),
      key_(self.server_key),
      connect_timeout_(options.connect_timeout),
      channels_(endpoints_.size()) {
  if (endpoints_.empty()) throw Error("the job has no server: give psrun --server_num 1 or more");
  context_.set(zmq::ctxopt::max_sockets, static_cast<int>(4 * endpoints_.size() + kClosingSockets));
  for (uint32_t server = 0; server < server_count(); ++server) {
    connect(server);
    send(server, Op::kHello, hello(server),
         server == 0 ? keep_sums(barrier_before_joining) : nullptr);
  }
  wait(connect_timeout_);
  rejoins_ = servers_come_back();
  joined_ = true;
}

// Servers number the tables in the order in which they hear of them, which may differ.
Table Client::Impl::declare(std::string_view name, const Declare& declaration) {
  std::vector<uint32_t> ids(server_count());
  for (uint32_t server = 0; server < server_count(); ++server) {
    send(server, Op::kDeclare, frame(bytes_of(declaration), text_bytes(name)),
         [&ids, server](Bytes result) { ids[server] = take<uint32_t>(result); });
  }
  wait();
  const auto known = std::ranges::find(table_ids_, ids);
  const auto id = static_cast<uint32_t>(known - table_ids_.begin());
  if (known == table_ids_.end()) table_ids_.push_back(std::move(ids));
  return {.id = id,
          .spec = declaration.spec,
          .dense_size = declaration.dense_size,
          .first_server = first_server_of(name, server_count())};
}

Header Client::Impl::header(Op op, const Table& table, uint32_t server) const {
  if (table.id >= table_ids_.size()) throw Error("this table comes from another client");
  return {.op = op, .table = table_ids_[table.id][server]};
}

void Client::Impl::deal(Op op, const Table& table, Keys keys, size_t width,
                        const std::function<void(uint32_t, zmq::message_t, Positions)>& visit) {
  if (keys.size() > UINT32_MAX) throw Error("too many keys in one call");
  const Placement placement = placement_of(table);
  dealt_.resize(server_count());
  for (auto& positions : dealt_) positions.clear();
  for (uint32_t i = 0; i < keys.size(); ++i) dealt_[placement.owner(keys[i])].push_back(i);
  for (uint32_t server = 0; server < server_count(); ++server) {
    for (Positions rest = dealt_[server]; !rest.empty();) {
      const Positions piece = rest.first(std::min(rest.size(), rows_per_piece(width)));
      rest = rest.subspan(piece.size());
      zmq::message_t head = frame(bytes_of(header(op, table, server)), piece.size() * sizeof(Key));
      Key* next = room<Key>(head, sizeof(Header));
      for (const uint32_t position : piece) *next++ = keys[position];
      visit(server, std::move(head), piece);
    }
  }
}

void Client::Impl::send_rows(Op op, const Table& table, Keys keys, Floats rows, size_t width) {
  check_size(rows.size(), keys.size() * width);
  deal(op, table, keys, width, [&](uint32_t server, zmq::message_t head, Positions positions) {
    zmq::message_t body(positions.size() * width * sizeof(float));
    for (size_t i = 0; i < positions.size(); ++i) {
      copy_row(&rows[positions[i] * width], width, body.data<float>() + i * width);
    }
    send(server, std::move(head), std::move(body));
  });
}

void Client::Impl::send_to_all(Op op, const Table& table, Bytes body, const OnReply& on_reply) {
  for (uint32_t server = 0; server < server_count(); ++server) {
    send(server, frame(bytes_of(header(op, table, server))), frame(body), on_reply);
  }
}

void Client::Impl::send(uint32_t server, Op op, zmq::message_t body, OnReply on_reply) {
  send(server, frame(bytes_of(Header{.op = op})), std::move(body), std::move(on_reply));
}

void Client::Impl::send(uint32_t server, zmq::message_t head, zmq::message_t body,
                        OnReply on_reply) {
  if (channels_.empty()) throw PeerLost(loss_);
  Pending& pending = pending_.emplace_back(Pending{server, std::move(on_reply)});
  if (rejoins_) {
    pending.head.copy(head);
    pending.body.copy(body);
  }
  transmit(server, std::move(head), std::move(body));
}

void Client::Impl::transmit(uint32_t server, zmq::message_t head, zmq::message_t body) {
  channels_[server]->send(std::move(head), !body.empty());
  if (!body.empty()) channels_[server]->send(std::move(body));
}

// Takes every reply even after an error, so that none is mistaken for a later request's.
void Client::Impl::wait(std::chrono::milliseconds timeout) {
  std::exception_ptr first_error;
  for (; !pending_.empty(); pending_.pop_front()) {
    const uint32_t server = pending_.front().server;
    zmq::message_t answer = receive(server, timeout);
    try {
      deliver(server, answer, pending_.front().on_reply);
    } catch (...) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

// ZeroMQ reconnects by itself, so an error may be a new server's answer to a stranger.
zmq::message_t Client::Impl::receive(uint32_t server, std::chrono::milliseconds timeout) {
  for (zmq::message_t answer;; rejoin(server)) {
    const bool answered = channels_[server]->receive(answer, timeout);
    const bool doubtful =
        !answered || answer.to_string_view().starts_with(as_text(bytes_of(Status::kError)));
    if (rejoins_ && doubtful && channels_[server]->next_event()) continue;
    if (!answered) give_up_on(server);
    return answer;
  }
}

// Waits for the server's next life, and asks again all that it has not answered.
void Client::Impl::rejoin(uint32_t server) {
  connect(server);
  transmit(server, frame(bytes_of(Header{.op = Op::kHello})), hello(server));
  zmq::message_t welcome;
  const bool answered = channels_[server]->receive(welcome, connect_timeout_);
  if (!answered && channels_[server]->next_event()) return rejoin(server);
  if (!answered) give_up_on(server);
  for (Pending& pending : pending_) {
    if (pending.server != server) continue;
    Pending again;
    again.head.copy(pending.head);
    again.body.copy(pending.body);
    transmit(server, std::move(again.head), std::move(again.body));
  }
}

zmq::message_t Client::Impl::hello(uint32_t server) const {
  return frame(bytes_of(Hello{trainer, trainer_count, server, server_count()}),
               text_bytes(job_id_));
}

std::vector<double> Client::Impl::meet(Meeting meeting, std::span<const double> values) {
  std::vector<double> sums;
  arrive(Op::kBarrier, meeting, std::as_bytes(values), keep_sums(sums));
  return sums;
}

void Client::Impl::veto(std::string_view reason, Meeting meeting) {
  arrive(Op::kVeto, meeting, text_bytes(reason.substr(0, kMaxReasonBytes)), nullptr);
  throw Error("malformed message: a veto was passed over");
}

// Server 0 adds up the values. The others take part only if they hold pushes.
void Client::Impl::arrive(Op op, Meeting meeting, Bytes body, OnReply on_reply) {
  if (!synchronous) wait();  // Whoever passes the barrier must see this trainer's pushes.
  const Header head{.op = op, .table = static_cast<uint32_t>(meeting)};
  const uint64_t name = ++arrivals_;
  send(0, frame(bytes_of(head), bytes_of(name)), frame(body), std::move(on_reply));
  for (uint32_t server = 1; synchronous && server < server_count(); ++server) {
    send(server, frame(bytes_of(head), bytes_of(name)), {});
  }
  wait();
}

std::string Client::Impl::describe(uint32_t server) const {
  return "server " + std::to_string(server) + " at " + endpoints_[server];
}

void Client::Impl::connect(uint32_t server) {
  try {
    channels_[server] = std::make_unique<Channel>(context_, zmq::socket_type::dealer, key_);
    zmq::socket_t& socket = channels_[server]->socket();
    socket.set(zmq::sockopt::reconnect_ivl, 5);  // Servers start at the same time as trainers.
    socket.set(zmq::sockopt::reconnect_ivl_max, 500);
    socket.connect("tcp://" + endpoints_[server]);
  } catch (const zmq::error_t& error) {
    throw Error("cannot open a socket to " + describe(server) + ": " + error.what());
  }
}

void Client::Impl::deliver(uint32_t server, zmq::message_t& answer, const OnReply& on_reply) const {
  align(answer);
  Bytes result = contents(answer);
  const auto status = take<Status>(result);
  if (status == Status::kTrainerLost) throw TrainerLost(std::string(as_text(result)));
  if (status == Status::kVetoed) throw Error(std::string(as_text(result)));
  if (status != Status::kOk) throw Error(describe(server) + ": " + std::string(as_text(result)));
  if (on_reply) on_reply(result);
}

// Closing everything tells the other servers, and ends ZeroMQ's use of lent memory.
void Client::Impl::give_up_on(uint32_t server) {
  if (!channels_[server]->next_event()) {
    loss_ = describe(server) + " did not answer in time: connection refused or blocked";
  } else if (joined_) {
    loss_ = describe(server) + " is gone: connection closed";
  } else {
    loss_ = describe(server) + " is gone, or has another PSRUN_SERVER_KEY: connection closed";
  }
  pending_.clear();
  channels_.clear();
  context_.close();
  throw PeerLost(loss_);
}

}  // namespace psrun::ps

#include <psrun/ps/client.hpp>

#include <deque>
#include <exception>
#include <utility>

#include "ps/channel.hpp"
#include "ps/hash.hpp"
#include "ps/shard.hpp"
#include "ps/wire.hpp"

namespace psrun::ps {
namespace {

using Positions = std::span<const uint32_t>;
using OnReply = std::function<void(Bytes)>;

// A dense block is stored as rows 0, 1, 2... of at most this width. Each server has a run of them.
constexpr size_t kDenseWidth = 1 << 14;

size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

void check_size(size_t given, size_t needed) {
  if (given == needed) return;
  throw Error("expected " + std::to_string(needed) + " floats but got " + std::to_string(given));
}

void check_dense(const Table& table, size_t given) {
  if (table.dense_size == 0) throw Error("this table is not a dense block: pass keys");
  check_size(given, table.dense_size);
}

// Lends whole rows to ZeroMQ instead of copying them. A block's last row may need padding.
zmq::message_t dense_body(Client::Floats part, size_t width) {
  if (part.size() % width == 0 && part.size() >= kDenseWidth) {
    return {const_cast<float*>(part.data()), part.size_bytes(), nullptr, nullptr};
  }
  const size_t padding = divide_up(part.size(), width) * width - part.size();
  zmq::message_t body = frame(std::as_bytes(part), padding * sizeof(float));
  std::fill_n(room<float>(body, part.size_bytes()), padding, 0.0F);
  return body;
}

// Without this, server 0 would hold every small block.
uint32_t first_server_of(std::string_view name, uint32_t server_count) {
  uint64_t hash = 0;
  for (const unsigned char c : name) hash = mix(hash + c);
  return pick(hash, server_count);
}

}  // namespace

// Sends requests, and hands each reply to the function that came with its request.
class Client::Impl {
 public:
  Impl(const Identity& self, const ClientOptions& options)
      : synchronous(options.mode == Mode::kSync), endpoints_(self.servers) {
    if (endpoints_.empty()) throw Error("the job has no server: give psrun --server_num 1 or more");
    context_.set(zmq::ctxopt::max_sockets, static_cast<int>(4 * endpoints_.size()));
    for (uint32_t server = 0; server < server_count(); ++server) {
      connect(server);
      const Hello hello{static_cast<uint32_t>(self.index),
                        static_cast<uint32_t>(self.trainer_count), server, server_count()};
      send(server, Op::kHello, frame(bytes_of(hello), text_bytes(self.job_id)),
           server == 0 ? keep_sums(barrier_before_joining) : nullptr);
    }
    wait(options.connect_timeout);
  }

  uint32_t server_count() const { return endpoints_.size(); }
  Op push_op() const { return synchronous ? Op::kHold : Op::kPush; }

  static OnReply keep_sums(std::vector<double>& sums) {
    return [&sums](Bytes result) {
      const auto values = as_array<double>(result);
      sums.assign(values.begin(), values.end());
    };
  }

  // Servers number the tables in the order in which they hear of them, which may differ.
  Table declare(std::string_view name, const Declare& declaration) {
    std::vector<uint32_t> ids(server_count());
    for (uint32_t server = 0; server < server_count(); ++server) {
      send(server, Op::kDeclare, frame(bytes_of(declaration), text_bytes(name)),
           [&ids, server](Bytes result) { ids[server] = take<uint32_t>(result); });
    }
    wait();
    table_ids_.push_back(std::move(ids));
    return {.id = static_cast<uint32_t>(table_ids_.size() - 1),
            .spec = declaration.spec,
            .dense_size = declaration.dense_size,
            .first_server = first_server_of(name, server_count())};
  }

  Header header(Op op, const Table& table, uint32_t server) const {
    if (table.id >= table_ids_.size()) throw Error("this table comes from another client");
    return {.op = op, .table = table_ids_[table.id][server]};
  }

  // Calls visit(server, head, positions) for each request that the keys need.
  template <typename Visit>
  void deal(Op op, const Table& table, Keys keys, size_t width, Visit visit) {
    if (keys.size() > UINT32_MAX) throw Error("too many keys in one call");
    dealt_.resize(server_count());
    for (auto& positions : dealt_) positions.clear();
    for (uint32_t i = 0; i < keys.size(); ++i) dealt_[owner(table, keys[i])].push_back(i);
    for (uint32_t server = 0; server < server_count(); ++server) {
      for (Positions rest = dealt_[server]; !rest.empty();) {
        const Positions piece = rest.first(std::min(rest.size(), rows_per_piece(width)));
        rest = rest.subspan(piece.size());
        zmq::message_t head =
            frame(bytes_of(header(op, table, server)), piece.size() * sizeof(Key));
        Key* next = room<Key>(head, sizeof(Header));
        for (const uint32_t position : piece) *next++ = keys[position];
        visit(server, std::move(head), piece);
      }
    }
  }

  // Calls visit(server, head, part) for each request that a dense block needs.
  template <typename Float, typename Visit>
  void deal_dense(Op op, const Table& table, std::span<Float> block, Visit visit) {
    check_dense(table, block.size());
    const size_t width = table.spec.width;
    for (Key next = 0; !block.empty();) {
      const uint32_t server = owner(table, next);
      const size_t most = std::min(rows_per_piece(width), block.size() / width);
      std::vector<Key> keys{next++};
      while (keys.size() < most && owner(table, next) == server) keys.push_back(next++);
      const auto part = block.first(std::min(block.size(), keys.size() * width));
      block = block.subspan(part.size());
      visit(server, frame(bytes_of(header(op, table, server)), std::as_bytes(Keys(keys))), part);
    }
  }

  void send_rows(Op op, const Table& table, Keys keys, Floats rows, size_t width) {
    check_size(rows.size(), keys.size() * width);
    deal(op, table, keys, width, [&](uint32_t server, zmq::message_t head, Positions positions) {
      zmq::message_t body(positions.size() * width * sizeof(float));
      for (size_t i = 0; i < positions.size(); ++i) {
        copy_row(&rows[positions[i] * width], width, body.data<float>() + i * width);
      }
      send(server, std::move(head), std::move(body));
    });
  }

  void send(uint32_t server, Op op, zmq::message_t body = {}, OnReply on_reply = nullptr) {
    send(server, frame(bytes_of(Header{.op = op})), std::move(body), std::move(on_reply));
  }

  void send(uint32_t server, zmq::message_t head, zmq::message_t body, OnReply on_reply = nullptr) {
    if (channels_.empty()) throw PeerLost(loss_);
    channels_[server].send(std::move(head), !body.empty());
    if (!body.empty()) channels_[server].send(std::move(body));
    pending_.emplace_back(server, std::move(on_reply));
  }

  // Takes every reply even after an error, so that none is mistaken for a later request's.
  void wait(std::chrono::milliseconds timeout = Channel::kForever) {
    std::exception_ptr first_error;
    for (const auto& [server, on_reply] : std::exchange(pending_, {})) {
      zmq::message_t answer;
      if (!channels_[server].receive(answer, timeout)) give_up_on(server);
      try {
        deliver(server, answer, on_reply);
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
    }
    if (first_error) std::rethrow_exception(first_error);
  }

  const bool synchronous;
  std::vector<double> barrier_before_joining;

 private:
  uint32_t owner(const Table& table, Key key) const {
    if (table.dense_size == 0) return pick(mix(key), server_count());
    const size_t rows = divide_up(table.dense_size, table.spec.width);
    return (table.first_server + key * server_count() / rows) % server_count();
  }

  std::string describe(uint32_t server) const {
    return "server " + std::to_string(server) + " at " + endpoints_[server];
  }

  void connect(uint32_t server) {
    try {
      zmq::socket_t& socket = channels_.emplace_back(context_, zmq::socket_type::dealer).socket();
      socket.set(zmq::sockopt::reconnect_ivl, 5);  // Servers start at the same time as trainers.
      socket.set(zmq::sockopt::reconnect_ivl_max, 500);
      socket.connect("tcp://" + endpoints_[server]);
    } catch (const zmq::error_t& error) {
      throw Error("cannot open a socket to " + describe(server) + ": " + error.what());
    }
  }

  void deliver(uint32_t server, zmq::message_t& answer, const OnReply& on_reply) const {
    align(answer);
    Bytes result = contents(answer);
    const auto status = take<Status>(result);
    if (status == Status::kTrainerLost) throw TrainerLost(std::string(as_text(result)));
    if (status != Status::kOk) throw Error(describe(server) + ": " + std::string(as_text(result)));
    if (on_reply) on_reply(result);
  }

  // Closing everything tells the other servers, and ends ZeroMQ's use of lent memory.
  [[noreturn]] void give_up_on(uint32_t server) {
    loss_ = describe(server) + (channels_[server].next_event()
                                    ? " is gone: connection closed"
                                    : " did not answer in time: connection refused or blocked");
    channels_.clear();
    context_.close();
    throw PeerLost(loss_);
  }

  std::vector<std::string> endpoints_;
  zmq::context_t context_;
  std::deque<Channel> channels_;
  std::string loss_;
  std::vector<std::vector<uint32_t>> table_ids_;  // By table, then server.
  std::vector<std::vector<uint32_t>> dealt_;      // Kept between calls for its capacity.
  std::vector<std::pair<uint32_t, OnReply>> pending_;
};

Client::Client(const Identity& self, const ClientOptions& options)
    : impl_(std::make_unique<Impl>(self, options)) {}

Client::~Client() = default;

Table Client::table(std::string_view name, const TableSpec& spec) {
  return impl_->declare(name, {spec});
}

Table Client::dense(std::string_view name, size_t size, const Optimizer& optimizer) {
  if (size == 0) throw Error("a dense block cannot be empty");
  const auto width = static_cast<uint32_t>(divide_up(size, divide_up(size, kDenseWidth)));
  return impl_->declare(name, {{.width = width, .optimizer = optimizer}, size});
}

void Client::start_pull(const Table& table, Keys keys, std::span<float> weights) {
  const size_t width = table.spec.width;
  check_size(weights.size(), keys.size() * width);
  const auto request = [&](uint32_t server, zmq::message_t head, Positions piece) {
    impl_->send(server, std::move(head), {},
                [=, positions = std::vector(piece.begin(), piece.end())](Bytes result) {
                  const Floats rows = as_array<float>(result);
                  check_size(rows.size(), positions.size() * width);
                  for (size_t i = 0; i < positions.size(); ++i) {
                    copy_row(&rows[i * width], width, &weights[positions[i] * width]);
                  }
                });
  };
  impl_->deal(Op::kPull, table, keys, width, request);
}

void Client::start_push(const Table& table, Keys keys, Floats gradients) {
  impl_->send_rows(impl_->push_op(), table, keys, gradients, table.spec.width);
}

void Client::start_pull(const Table& dense, std::span<float> weights) {
  const auto request = [&](uint32_t server, zmq::message_t head, std::span<float> part) {
    impl_->send(server, std::move(head), {}, [part, width = dense.spec.width](Bytes result) {
      const Floats rows = as_array<float>(result);
      check_size(rows.size(), divide_up(part.size(), width) * width);
      std::copy_n(rows.begin(), part.size(), part.begin());
    });
  };
  impl_->deal_dense(Op::kPull, dense, weights, request);
}

void Client::start_push(const Table& dense, Floats gradients) {
  const auto request = [&](uint32_t server, zmq::message_t head, Floats part) {
    impl_->send(server, std::move(head), dense_body(part, dense.spec.width));
  };
  impl_->deal_dense(impl_->push_op(), dense, gradients, request);
}

void Client::wait() { impl_->wait(); }

void Client::pull(const Table& table, Keys keys, std::span<float> weights) {
  start_pull(table, keys, weights);
  wait();
}

void Client::push(const Table& table, Keys keys, Floats gradients) {
  start_push(table, keys, gradients);
  wait();
}

void Client::pull(const Table& dense, std::span<float> weights) {
  start_pull(dense, weights);
  wait();
}

void Client::push(const Table& dense, Floats gradients) {
  start_push(dense, gradients);
  wait();
}

// Server 0 adds up the values. The others take part only if they hold pushes.
std::vector<double> Client::barrier(std::span<const double> values) {
  if (values.size_bytes() > kMaxFrameBytes / 2) throw Error("a barrier takes 2^20 values at most");
  if (!impl_->synchronous) wait();  // Whoever passes the barrier must see this trainer's pushes.
  std::vector<double> sums;
  impl_->send(0, Op::kBarrier, frame(std::as_bytes(values)), Impl::keep_sums(sums));
  for (uint32_t server = 1; impl_->synchronous && server < impl_->server_count(); ++server) {
    impl_->send(server, Op::kBarrier);
  }
  wait();
  return sums;
}

const std::vector<double>& Client::barrier_before_joining() const {
  return impl_->barrier_before_joining;
}

void Client::scan(const Table& table, const std::function<void(Keys, Floats)>& visit) {
  for (uint32_t server = 0; server < impl_->server_count(); ++server) {
    for (uint64_t first = 0;;) {
      zmq::message_t piece;
      impl_->send(server, frame(bytes_of(impl_->header(Op::kScan, table, server))),
                  frame(bytes_of(first)), [&](Bytes result) { piece = frame(result); });
      wait();
      const size_t count = piece.size() / row_bytes(table.spec.stored_width());
      if (count == 0) break;
      visit(as_array<Key>(contents(piece).first(count * sizeof(Key))),
            as_array<float>(contents(piece).subspan(count * sizeof(Key))));
      first += count;
    }
  }
}

void Client::assign(const Table& table, Keys keys, Floats rows) {
  impl_->send_rows(Op::kAssign, table, keys, rows, table.spec.stored_width());
  wait();
}

void Client::finish() {
  for (uint32_t server = 0; server < impl_->server_count(); ++server) {
    impl_->send(server, Op::kFinish);
  }
  wait();
}

}  // namespace psrun::ps

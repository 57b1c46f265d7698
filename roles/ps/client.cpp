#include <psrun/ps/client.hpp>

#include "ps/client_impl.hpp"
#include "ps/shard.hpp"

namespace psrun::ps {
namespace {

// A dense block is stored in rows of at most this width.
constexpr size_t kDenseWidth = 1 << 14;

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

}  // namespace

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
  // Every server counts the step, also one that got none of its keys.
  const bool evicts = table.spec.max_age != 0 || table.spec.max_rows != 0;
  if (evicts) impl_->send_to_all(impl_->synchronous ? Op::kHold : Op::kAge, table);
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

std::vector<double> Client::barrier(std::span<const double> values) {
  if (values.size_bytes() > kMaxFrameBytes / 2) throw Error("a barrier takes 2^20 values at most");
  return impl_->meet(Meeting::kBarrier, values);
}

void Client::veto(std::string_view reason) { impl_->veto(reason); }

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

void Client::set_learning_rate(const Table& table, float rate) {
  impl_->send_to_all(Op::kSetRate, table, bytes_of(rate));
  wait();
}

uint64_t Client::row_count(const Table& table) {
  uint64_t sum = 0;
  impl_->send_to_all(Op::kCount, table, {}, [&](Bytes result) { sum += take<uint64_t>(result); });
  wait();
  return sum;
}

void Client::finish() {
  if (impl_->trainer == kReader) return;
  for (uint32_t server = 0; server < impl_->server_count(); ++server) {
    impl_->send(server, Op::kFinish);
  }
  wait();
}

}  // namespace psrun::ps

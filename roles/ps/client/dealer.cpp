#include "ps/client/dealer.hpp"

namespace psrun::ps {
namespace {

constexpr size_t kWorthLending = 1 << 14;

// Below this, no gradient short of kLargeValue moves a row by enough to overflow.
constexpr float kLargeRate = 1e6F;

void check_size(size_t given, size_t needed) {
  if (given == needed) return;
  throw Error("expected " + std::to_string(needed) + " floats but got " + std::to_string(given));
}

Spread spread_of(const Table& table) { return {table.id, table.dense_size, table.spec.width}; }

Magnitude magnitude_as_stored(const TableSpec& spec, Client::Floats rows) {
  Magnitude worst = magnitude_of(rows);
  if (spec.precision == Precision::kFloat32) return worst;
  std::vector<float> packed(packed_width(spec));
  std::vector<float> weights(spec.width);
  for (size_t at = 0; at < rows.size(); at += spec.stored_width()) {
    pack_row(spec, &rows[at], packed.data());
    unpack_weights(spec, packed.data(), weights.data());
    worst = std::max(worst, magnitude_of(weights, large_weight(spec)));
  }
  return worst;
}

// A block's last row may need it.
Frame padded(Client::Floats part, size_t width) {
  const size_t floats = divide_up(part.size(), width) * width;
  Frame body(floats * sizeof(float));
  std::fill(std::copy(part.begin(), part.end(), body.at<float>(0)), body.at<float>(0) + floats,
            0.0F);
  return body;
}

}  // namespace

template <typename Visit>
void Dealer::deal(Op op, const Table& table, Keys keys, size_t width, Visit visit) {
  if (keys.size() > UINT32_MAX) throw Error("too many keys in one call");
  const Spread spread = spread_of(table);
  dealt_.resize(requests_.server_count());
  for (auto& positions : dealt_) positions.clear();
  for (uint32_t i = 0; i < keys.size(); ++i)
    dealt_[key_map_.server_of(spread, keys[i])].push_back(i);
  for (uint32_t server = 0; server < dealt_.size(); ++server) {
    for (Positions rest = dealt_[server]; !rest.empty();) {
      const Positions piece = rest.first(std::min(rest.size(), rows_per_piece(width)));
      rest = rest.subspan(piece.size());
      Request request = Request::of(op, table.id, {}, piece.size());
      Key* next = request.head.at<Key>(sizeof(Header));
      for (const uint32_t position : piece) *next++ = keys[position];
      visit(server, std::move(request), piece);
    }
  }
}

template <typename Float, typename Visit>
void Dealer::deal_dense(Op op, const Table& table, std::span<Float> block, Visit visit) {
  if (table.dense_size == 0) throw Error("this table is not a dense block: pass keys");
  check_size(block.size(), table.dense_size);
  const size_t width = table.spec.width;
  const Spread spread = spread_of(table);
  for (Key first = 0; !block.empty();) {
    const uint32_t server = key_map_.server_of(spread, first);
    const size_t most = std::min(rows_per_piece(width), block.size() / width);
    size_t count = 1;
    while (count < most && key_map_.server_of(spread, first + count) == server) ++count;
    Request request = Request::of(op, table.id, {}, count);
    for (size_t i = 0; i < count; ++i) request.head.at<Key>(sizeof(Header))[i] = first++;
    const auto part = block.first(std::min(block.size(), count * width));
    block = block.subspan(part.size());
    visit(server, std::move(request), part);
  }
}

void Dealer::pull(const Table& table, Keys keys, std::span<float> weights, Op op) {
  const size_t width = table.spec.width;
  check_size(weights.size(), keys.size() * width);
  deal(op, table, keys, width, [&](uint32_t server, Request request, Positions piece) {
    requests_.send(
        server, std::move(request),
        [=, positions = std::vector(piece.begin(), piece.end())](uint32_t, Bytes result) {
          const Floats rows = as_array<float>(result);
          check_size(rows.size(), positions.size() * width);
          for (size_t i = 0; i < positions.size(); ++i) {
            copy_row(&rows[i * width], width, &weights[positions[i] * width]);
          }
        });
  });
}

void Dealer::pull(const Table& dense, std::span<float> weights) {
  const size_t width = dense.spec.width;
  deal_dense(Op::kPull, dense, weights,
             [&](uint32_t server, Request request, std::span<float> part) {
               requests_.send(server, std::move(request), [part, width](uint32_t, Bytes result) {
                 const Floats rows = as_array<float>(result);
                 check_size(rows.size(), divide_up(part.size(), width) * width);
                 std::copy_n(rows.begin(), part.size(), part.begin());
               });
             });
}

bool Dealer::is_muted() const {
  const Driver& driver = requests_.driver();
  return driver.muted_until != 0 && driver.core().rounds() < driver.muted_until;
}

void Dealer::push(const Table& table, Keys keys, Floats gradients) {
  if (is_muted()) return;
  push_with(table, gradients,
            [&](Op op) { send_rows(op, table, keys, gradients, table.spec.width); });
  // Every server counts the step, also one that got none of its keys.
  if (counts_steps(table.spec)) {
    requests_.send_to_all(requests_.synchronous() ? Op::kHold : Op::kAge, table.id);
  }
}

void Dealer::push(const Table& dense, Floats gradients) {
  if (is_muted()) return;
  const size_t width = dense.spec.width;
  push_with(dense, gradients, [&](Op op) {
    // A held push may be kept beyond the next wait().
    const bool kept = op == Op::kHold && requests_.setup().servers_come_back;
    deal_dense(op, dense, gradients, [&](uint32_t server, Request request, Floats part) {
      const bool lends = !kept && part.size() % width == 0 && part.size() >= kWorthLending;
      request.body = lends ? requests_.driver().lend(std::as_bytes(part)) : padded(part, width);
      requests_.send(server, std::move(request), watch_magnitude(op, dense));
    });
  });
}

// Each server refuses a part that would overflow, but cannot stop the others' parts. So a push that
// could overflow at all is first tried on every server.
void Dealer::push_with(const Table& table, Floats gradients, const std::function<void(Op)>& send) {
  const Magnitude magnitude = magnitude_of(gradients);
  const bool synchronous = requests_.synchronous();
  if (magnitude == Magnitude::kNotFinite) {
    throw NotFinite("the gradients are not all finite; nothing was changed");
  }
  if (magnitude == Magnitude::kLarge && synchronous) {
    throw NotFinite(
        "a gradient beyond 1e15 could make the step's sums infinite; nothing was changed");
  }
  mind_rate(table, table.spec.optimizer.learning_rate);
  const std::lock_guard lock(requests_.driver().in_use);
  const bool is_narrow = table.spec.precision == Precision::kFloat16;
  const bool is_large = magnitude == Magnitude::kLarge ||
                        (is_narrow && !synchronous &&
                         magnitude_of(gradients, large_weight(table.spec)) != Magnitude::kOrdinary);
  if (is_large || near_overflow_.contains(table.id)) {
    send(Op::kTry);
    requests_.wait();
  }
  send(synchronous ? Op::kHold : Op::kPush);
}

void Dealer::assign(const Table& table, Keys keys, Floats rows) {
  check_size(rows.size(), keys.size() * table.spec.stored_width());
  const Magnitude magnitude = magnitude_as_stored(table.spec, rows);
  if (magnitude == Magnitude::kNotFinite) {
    throw NotFinite("the rows are not all finite in the table's precision; nothing was changed");
  }
  const std::lock_guard lock(requests_.driver().in_use);
  if (magnitude == Magnitude::kLarge) near_overflow_.insert(table.id);
  send_rows(Op::kAssign, table, keys, rows, table.spec.stored_width());
}

void Dealer::mind_rate(const Table& table, float rate) {
  if (rate < std::min(kLargeRate, large_weight(table.spec))) return;
  const std::lock_guard lock(requests_.driver().in_use);
  near_overflow_.insert(table.id);
}

void Dealer::send_rows(Op op, const Table& table, Keys keys, Floats rows, size_t width) {
  check_size(rows.size(), keys.size() * width);
  deal(op, table, keys, width, [&](uint32_t server, Request request, Positions positions) {
    request.body = Frame(positions.size() * width * sizeof(float));
    for (size_t i = 0; i < positions.size(); ++i) {
      copy_row(&rows[positions[i] * width], width, request.body.at<float>(0) + i * width);
    }
    requests_.send(server, std::move(request), watch_magnitude(op, table));
  });
}

Requests::OnResult Dealer::watch_magnitude(Op op, const Table& table) {
  if (op != Op::kPush) return nullptr;
  return [this, id = table.id](uint32_t, Bytes rows_are_large) {
    if (!rows_are_large.empty()) near_overflow_.insert(id);
  };
}

}  // namespace psrun::ps

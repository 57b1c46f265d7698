#include "ps/local_table.hpp"

#include <cmath>
#include <utility>
#include <vector>

namespace psrun::ps {
namespace {

// SGD at this rate adds up what is pushed.
constexpr Optimizer kAdder{.rule = Rule::kSgd, .learning_rate = -1};

constexpr uint32_t kMaxAdmitAfter = 1'000'000;  // Counts are floats.
constexpr uint32_t kMaxAge = 1'000'000'000;     // Steps are counted modulo 2^32.

// Most keys of a stream are never admitted, so counts outnumber rows.
constexpr uint64_t kCountsForEachRow = 4;
constexpr uint64_t kLeastCounts = 1 << 18;

TableSpec share_of(TableSpec spec, Seat seat) {
  if (spec.max_rows != 0 && spec.max_rows < seat.server_count) {
    throw Error("max_rows must be at least the number of servers");
  }
  const bool one_more = seat.server < spec.max_rows % seat.server_count;
  spec.max_rows = std::min<uint64_t>(spec.max_rows / seat.server_count + one_more, UINT32_MAX);
  return spec;
}

TableSpec counts_for(const TableSpec& rows) {
  const uint64_t limit = std::max(kCountsForEachRow * rows.max_rows, kLeastCounts);
  return {.optimizer = kAdder, .max_age = rows.max_age, .max_rows = rows.max_rows ? limit : 0};
}

}  // namespace

void check(const TableSpec& spec) {
  const auto require = [](bool holds, const std::string& text) {
    if (!holds) throw Error(text);
  };
  const auto positive = [](float x) { return std::isfinite(x) && x > 0; };
  const auto not_negative = [](float x) { return std::isfinite(x) && x >= 0; };
  const auto fraction = [](float x) { return x >= 0 && x < 1; };
  const Optimizer& by = spec.optimizer;
  require(spec.width > 0 && spec.width <= kMaxWidth,
          "a row's width must be from 1 to " + std::to_string(kMaxWidth));
  require(by.rule <= Rule::kRowWiseAdaGrad, "unknown optimiser");
  require(positive(by.learning_rate) && positive(by.epsilon),
          "learning_rate and epsilon must be finite and above 0");
  require(not_negative(by.l1) && not_negative(by.l2) && not_negative(spec.init_range),
          "l1, l2 and init_range must be finite and not negative");
  require(fraction(by.beta1) && fraction(by.beta2), "the betas must be at least 0 and below 1");
  require(spec.admit_after > 0 && spec.admit_after <= kMaxAdmitAfter,
          "admit_after must be from 1 to " + std::to_string(kMaxAdmitAfter));
  require(spec.max_age <= kMaxAge, "max_age must be at most " + std::to_string(kMaxAge));
}

LocalTable::LocalTable(std::string_view table_name, const Declare& declaration, Seat seat)
    : name(table_name),
      declared(declaration),
      placement{seat.server_count, divide_up(declared.dense_size, declared.spec.width),
                first_server_of(name, seat.server_count)},
      rows(share_of(declared.spec, seat)),
      counts(counts_for(rows.spec())),
      held({.width = declared.spec.width, .optimizer = kAdder}) {}

void LocalTable::push(std::span<const Key> keys, const float* gradients) {
  if (declared.spec.admit_after == 1) return rows.push(keys, gradients);
  rows.push(keys, gradients, [this](Key key) {
    float count = 0;
    counts.pull({&key, 1}, &count);
    const bool admitted = ++count >= declared.spec.admit_after;
    admitted ? counts.erase(key) : counts.assign({&key, 1}, &count);
    return admitted;
  });
}

void LocalTable::hold(std::span<const Key> keys, const float* gradients) {
  held.push(keys, gradients);
  step_begun = true;
}

void LocalTable::apply_held() {
  if (!std::exchange(step_begun, false)) return;
  std::vector<Key> keys(held.size());
  std::vector<float> sums(keys.size() * held.spec().width);
  held.read(0, keys, sums.data());
  push(keys, sums.data());
  held.clear();
  end_step();
}

void LocalTable::end_step() {
  rows.end_step();
  counts.end_step();
}

}  // namespace psrun::ps

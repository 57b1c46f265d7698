#include "ps/table/local_table.hpp"

#include <cmath>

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

LocalTable::LocalTable(std::string_view table_name, const Declaration& declaration, Seat seat)
    : name(table_name),
      declared(declaration),
      rows(share_of(declared.spec, seat)),
      counts(counts_for(rows.spec())),
      sums({.width = declared.spec.width, .optimizer = kAdder}) {}

void LocalTable::set_rate(std::optional<float> new_rate) {
  rate = new_rate;
  rows.set_learning_rate(rate.value_or(declared.spec.optimizer.learning_rate));
}

void LocalTable::end_step() {
  rows.end_step();
  counts.end_step();
}

Update::Update(LocalTable& table, Shard::Keys keys, const float* gradients)
    : table_(table),
      of_rows_(table.rows, keys.size()),
      of_counts_(table.counts, table.declared.spec.admit_after == 1 ? 0 : keys.size()) {
  Shard::Admit admit;
  if (table.declared.spec.admit_after > 1) admit = [this](Key key) { return count(key); };
  magnitude_ = table.rows.update(keys, gradients, of_rows_, admit);
}

// Says whether the key has been pushed often enough to get a row.
bool Update::count(Key key) {
  float pushes = 1;
  table_.counts.update({&key, 1}, &pushes, of_counts_);
  table_.counts.pull({&key, 1}, &pushes);
  if (pushes < table_.declared.spec.admit_after) return false;
  admitted_.push_back(key);
  return true;
}

void Update::keep() {
  table_.rows.keep(of_rows_);
  table_.counts.keep(of_counts_);
  for (const Key key : admitted_) table_.counts.erase(key);
  table_.rows.evict();
  table_.counts.evict();
}

void Update::revert() {
  table_.rows.revert(of_rows_);
  table_.counts.revert(of_counts_);
}

}  // namespace psrun::ps

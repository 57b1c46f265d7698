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

TableSpec share_of(TableSpec spec, const Optimizer& optimizer, Seat seat) {
  spec.optimizer = optimizer;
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

void copy_rows(const Shard& from, Shard& to) {
  const auto ranks = from.recency().ranks(from.evicts() ? from.size() : 0);
  to.begin_appending(from.recency().steps());
  for (size_t number = 1; number <= from.size(); ++number) {
    const Stamp stamp = from.evicts() ? Stamp{from.recency().age(number), ranks[number]} : Stamp();
    to.append(from.records()[number], from.spec(), stamp);
  }
  to.finish_appending();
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
  require(by.rule <= Rule::kUncorrectedAdam, "unknown optimiser");
  require(spec.precision <= Precision::kBfloat16, "unknown precision");
  require(positive(by.learning_rate) && positive(by.epsilon),
          "learning_rate and epsilon must be finite and above 0");
  require(not_negative(by.l1) && not_negative(by.l2) && not_negative(spec.init_range),
          "l1, l2 and init_range must be finite and not negative");
  require(spec.init_range <= large_weight(spec), "init_range is too large for the table's rows");
  require(fraction(by.beta1) && fraction(by.beta2), "the betas must be at least 0 and below 1");
  require(spec.admit_after > 0 && spec.admit_after <= kMaxAdmitAfter,
          "admit_after must be from 1 to " + std::to_string(kMaxAdmitAfter));
  require(spec.max_age <= kMaxAge, "max_age must be at most " + std::to_string(kMaxAge));
}

void check(Optimizer optimizer) {
  if (optimizer.learning_rate == 0 && optimizer.rule != Rule::kFtrl) optimizer.learning_rate = 1;
  check(TableSpec{.optimizer = optimizer});
}

LocalTable::LocalTable(std::string_view table_name, const Declaration& declaration, Seat seat,
                       std::optional<Optimizer> set_optimizer)
    : name(table_name),
      declared(declaration),
      optimizer(set_optimizer),
      rows(share_of(declared.spec, optimizer.value_or(declared.spec.optimizer), seat)),
      counts(counts_for(rows.spec())) {}

void set_optimizer(std::shared_ptr<LocalTable>& table, const Optimizer& optimizer, Seat seat) {
  if (optimizer.rule == table->rows.spec().optimizer.rule) {
    table->optimizer = optimizer;
    return table->rows.set_optimizer(optimizer);
  }
  auto changed = std::make_unique<LocalTable>(table->name, table->declared, seat, optimizer);
  changed->id = table->id;
  copy_rows(table->rows, changed->rows);
  copy_rows(table->counts, changed->counts);
  table = std::move(changed);
}

void LocalTable::track(uint64_t token, std::span<const uint64_t> kept) {
  rows.changes().begin(token, kept);
  counts.changes().begin(token, kept);
}

void LocalTable::end_step() {
  rows.end_step();
  counts.end_step();
}

Update::Update(LocalTable& table, Shard::Keys keys, const float* gradients, size_t threads,
               bool keys_repeat)
    : table_(table),
      of_rows_(table.rows, keys.size()),
      of_counts_(table.counts, table.declared.spec.admit_after == 1 ? 0 : keys.size()) {
  of_rows_.keys_repeat = keys_repeat;
  Shard::Admit admit;
  if (table.declared.spec.admit_after > 1) admit = [this](Key key) { return count(key); };
  magnitude_ = table.rows.update(keys, gradients, of_rows_, admit, threads);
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

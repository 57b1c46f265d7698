#include "ps/table/shard.hpp"

#include <array>

#include "ps/table/threads.hpp"

namespace psrun::ps {
namespace {

// So many rows are updated at once, while they are still in the cache.
constexpr size_t kGroup = 16;

void start_row(const TableSpec& spec, Key key, float* packed) {
  std::fill_n(packed, packed_width(spec), 0.0F);
  if (spec.init_range == 0) return;
  if (spec.precision == Precision::kFloat32) return first_values(spec, key, packed);
  std::vector<float> row(spec.stored_width());
  first_values(spec, key, row.data());
  pack_row(spec, row.data(), packed);
}

}  // namespace

Shard::Undo::Undo(const Shard& shard, size_t count)
    : size_before(shard.size()), rows(new float[count * packed_width(shard.spec())]) {
  numbers.reserve(count);
}

Shard::Shard(const TableSpec& spec) : spec_(spec), records_(packed_width(spec)) {}

size_t Shard::bytes() const {
  const size_t each = records_.stride() * sizeof(float) + (evicts() ? sizeof(Recency::Entry) : 0);
  return size() * each + index_.bytes();
}

void Shard::pull(Keys keys, float* weights, bool foresee, size_t threads) const {
  const size_t parts = parts_for(keys.size(), spec_.width, threads);
  in_parallel(parts, [&](size_t part) {
    const size_t first = keys.size() * part / parts;
    const size_t end = keys.size() * (part + 1) / parts;
    pull_part(keys.subspan(first, end - first), weights + first * spec_.width, foresee);
  });
}

void Shard::pull_part(Keys keys, float* weights, bool foresee) const {
  Index::Search search(index_, keys);
  for (const Key key : keys) {
    const uint32_t number = search.next();
    if (number != 0 && spec_.precision == Precision::kFloat32) {
      copy_row(records_.row(number), spec_.width, weights);
    } else if (number != 0) {
      unpack_weights(spec_, records_.row(number), weights);
    } else if (foresee) {
      std::vector<float> packed(packed_width(spec_));
      start_row(spec_, key, packed.data());
      unpack_weights(spec_, packed.data(), weights);
    } else {
      std::fill_n(weights, spec_.width, 0.0F);
    }
    weights += spec_.width;
  }
}

// Threads divide the keys by their hashes, so that the updates of one row keep their order. They
// leave the keys that have no row yet, since only one may add records.
Magnitude Shard::update(Keys keys, const float* values, Undo& undo, const Admit& admit,
                        size_t threads) {
  const size_t done = undo.numbers.size();
  undo.numbers.resize(done + keys.size());
  const std::span numbers = std::span(undo.numbers).subspan(done);
  const Gradients gradients{values, undo.rows.get() + done * packed_width(spec_),
                            mix(recency_.steps()) + done * undo.keys_repeat, undo.keys_repeat};
  const size_t parts = parts_for(keys.size(), spec_.width, threads);
  std::vector worst(parts + 1, Magnitude::kOrdinary);
  if (parts > 1) {
    in_parallel(parts, [&](size_t part) {
      const auto is_mine = [&](size_t i) { return pick(mix(keys[i]) << 32, parts) == part; };
      worst[part] = update_some(keys, is_mine, gradients, numbers, [](Key) { return 0; });
    });
  }
  const auto is_left = [&](size_t i) { return numbers[i] == 0; };
  worst.back() =
      update_some(keys, is_left, gradients, numbers, [&](Key key) { return create(key, admit); });
  return std::ranges::max(worst);
}

template <typename Wanted, typename Create>
Magnitude Shard::update_some(Keys keys, Wanted wanted, const Gradients& gradients,
                             std::span<uint32_t> numbers, Create create_row) {
  std::vector<Key> chosen(keys.size());
  std::vector<uint32_t> positions(keys.size());
  size_t count = 0;
  for (uint32_t i = 0; i < keys.size(); ++i) {
    chosen[count] = keys[i];
    positions[count] = i;
    count += wanted(i);
  }
  Index::Search search(index_, std::span(chosen).first(count));
  Magnitude worst = Magnitude::kOrdinary;
  for (size_t i = 0; i < count;) {
    std::array<Target, kGroup> group;
    size_t size = 0;
    for (; size < kGroup && i < count; ++i) {
      const uint32_t found = search.next();
      const uint32_t number = numbers[positions[i]] = found != 0 ? found : create_row(chosen[i]);
      if (number != 0) group[size++] = {number, positions[i]};
    }
    worst = std::max(worst, apply_gradients(spec_, records_, {group.data(), size}, gradients));
  }
  return worst;
}

void Shard::keep(const Undo& undo) {
  if (const auto frozen = frozen_.lock()) {
    for (size_t i = 0; i < undo.numbers.size(); ++i) {
      frozen->preserve(undo.numbers[i], &undo.rows[i * packed_width(spec_)]);
    }
  }
  if (!evicts() && changes_.empty()) return;
  for (const uint32_t number : undo.numbers) touch(number);
}

void Shard::revert(const Undo& undo) {
  const size_t width = packed_width(spec_);
  for (size_t i = undo.numbers.size(); i-- > 0;) {
    if (undo.numbers[i] != 0) copy_row(&undo.rows[i * width], width, records_.row(undo.numbers[i]));
  }
  while (size() > undo.size_before) erase(records_.key(size()));
}

void Shard::assign(Keys keys, const float* stored_rows) {
  Index::Search search(index_, keys);
  for (const Key key : keys) {
    const uint32_t found = search.next();
    const uint32_t number = found != 0 ? found : create(key, nullptr);
    preserve(number);
    pack_row(spec_, stored_rows, records_.row(number));
    stored_rows += spec_.stored_width();
    touch(number);
  }
  evict();
}

// The last record fills the gap.
void Shard::erase(Key key) {
  const uint32_t number = index_.find(key);
  if (number == 0) return;
  index_.erase(key);
  if (evicts()) recency_.remove(number);
  const auto last = static_cast<uint32_t>(size());
  changes_.erase(key, number, last);
  preserve(number);
  preserve(last);
  if (number != last) {
    index_.renumber(records_.key(last), number);
    std::copy_n(records_[last], records_.stride(), records_[number]);
    if (evicts()) recency_.renumber(last, number);
  }
  records_.truncate(last - 1);
}

void Shard::evict() {
  const auto too_many = [&] { return spec_.max_rows != 0 && size() > spec_.max_rows; };
  const auto too_old = [&] {
    return spec_.max_age != 0 && recency_.age(recency_.oldest()) > spec_.max_age;
  };
  while (size() > 0 && (too_many() || too_old())) erase(records_.key(recency_.oldest()));
}

void Shard::end_step() {
  recency_.end_step();
  evict();
}

void Shard::read(size_t first, std::span<Key> keys, float* stored_rows) const {
  const size_t width = spec_.stored_width();
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = records_.key(first + i + 1);
    unpack_row(spec_, records_.row(first + i + 1), stored_rows + i * width);
  }
}

void Shard::append(const float* record, const TableSpec& its_spec, Stamp stamp) {
  records_.reserve(size() + 1);
  const uint32_t number = records_.add(key_of(record));
  const bool same_rule = its_spec.optimizer.rule == spec_.optimizer.rule;
  if (same_rule && its_spec.precision == spec_.precision) {
    copy_row(record + kKeyFloats, packed_width(spec_), records_.row(number));
  } else {
    scratch_.assign(spec_.stored_width(), 0);
    (same_rule ? unpack_row : unpack_weights)(its_spec, record + kKeyFloats, scratch_.data());
    pack_row(spec_, scratch_.data(), records_.row(number));
  }
  if (!evicts()) return;
  recency_.reserve(number);
  recency_.stamp(number, stamp);
}

void Shard::finish_appending() {
  index_.rebuild();
  if (evicts()) recency_.sort(size());
  evict();
}

std::shared_ptr<FrozenRows> Shard::freeze() {
  auto frozen = std::make_shared<FrozenRows>(records_, recency_.ring(evicts() ? size() : 0));
  frozen_ = frozen;
  return frozen;
}

void Shard::preserve(uint32_t number) {
  if (const auto frozen = frozen_.lock()) frozen->preserve(number, records_.row(number));
}

void Shard::restore(std::span<const float> records) {
  const size_t stride = records_.stride();
  if (records.size() % stride != 0) throw Error("malformed message: a partial row");
  records_.reserve(size() + records.size() / stride);
  for (size_t at = 0; at < records.size(); at += stride) {
    index_.reserve(size() + 1);
    const uint32_t number = records_.add(key_of(&records[at]));
    copy_row(&records[at + kKeyFloats], stride - kKeyFloats, records_.row(number));
    index_.insert(number);
  }
}

uint32_t Shard::create(Key key, const Admit& admit) {
  if (admit && !admit(key)) return 0;
  records_.reserve(size() + 1);
  index_.reserve(size() + 1);
  const uint32_t number = records_.add(key);
  index_.insert(number);
  if (evicts()) {
    recency_.reserve(number);
    recency_.add(number);
  }
  start_row(spec_, key, records_.row(number));
  return number;
}

void Shard::touch(uint32_t number) {
  if (number == 0) return;
  changes_.mark(number);
  if (!evicts()) return;
  recency_.remove(number);
  recency_.add(number);
}

}  // namespace psrun::ps

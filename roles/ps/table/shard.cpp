#include "ps/table/shard.hpp"

#include <array>

#include "ps/table/hash.hpp"

namespace psrun::ps {
namespace {

template <typename Visit>
void for_each_group(Shard::Keys keys, Visit visit) {
  std::array<uint32_t, Index::kGroup> numbers;
  for (size_t first = 0; first < keys.size(); first += Index::kGroup) {
    const size_t count = std::min(Index::kGroup, keys.size() - first);
    visit(keys.subspan(first, count), std::span(numbers).first(count));
  }
}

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

void Shard::pull(Keys keys, float* weights, bool foresee) const {
  for_each_group(keys, [&](Keys group, std::span<uint32_t> numbers) {
    index_.find(group, numbers.data());
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] != 0 && spec_.precision == Precision::kFloat32) {
        copy_row(records_.row(numbers[i]), spec_.width, weights);
      } else if (numbers[i] != 0) {
        unpack_weights(spec_, records_.row(numbers[i]), weights);
      } else if (foresee) {
        std::vector<float> packed(packed_width(spec_));
        start_row(spec_, group[i], packed.data());
        unpack_weights(spec_, packed.data(), weights);
      } else {
        std::fill_n(weights, spec_.width, 0.0F);
      }
      weights += spec_.width;
    }
  });
}

Magnitude Shard::update(Keys keys, const float* gradients, Undo& undo, const Admit& admit) {
  Magnitude worst = Magnitude::kOrdinary;
  for_each_group(keys, [&](Keys group, std::span<uint32_t> numbers) {
    find_or_create(group, numbers.data(), admit);
    const size_t done = undo.numbers.size();
    float* backups = undo.rows.get() + done * packed_width(spec_);
    const Noise noise{mix(recency_.steps()) + done * undo.keys_repeat, undo.keys_repeat};
    worst = std::max(worst, apply_gradients(spec_, records_, numbers, gradients, backups, noise));
    undo.numbers.insert(undo.numbers.end(), numbers.begin(), numbers.end());
    gradients += numbers.size() * spec_.width;
  });
  return worst;
}

void Shard::keep(const Undo& undo) {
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

void Shard::add(Keys keys, const float* rows) {
  for_each_group(keys, [&](Keys group, std::span<uint32_t> numbers) {
    find_or_create(group, numbers.data(), nullptr);
    add_to_rows(spec_.width, records_, numbers, rows);
    rows += numbers.size() * spec_.width;
  });
}

void Shard::assign(Keys keys, const float* stored_rows) {
  for_each_group(keys, [&](Keys group, std::span<uint32_t> numbers) {
    find_or_create(group, numbers.data(), nullptr);
    for (const uint32_t number : numbers) {
      pack_row(spec_, stored_rows, records_.row(number));
      stored_rows += spec_.stored_width();
      touch(number);
    }
  });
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

void Shard::clear() {
  records_.truncate(0);
  index_.rebuild();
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

void Shard::find_or_create(Keys keys, uint32_t* numbers, const Admit& admit) {
  index_.find(keys, numbers);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (numbers[i] == 0) numbers[i] = create(keys[i], admit);
  }
}

uint32_t Shard::create(Key key, const Admit& admit) {
  if (const uint32_t earlier_in_group = index_.find(key)) return earlier_in_group;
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

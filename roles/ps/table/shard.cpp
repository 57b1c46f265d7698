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

}  // namespace

Shard::Undo::Undo(const Shard& shard, size_t count)
    : size_before(shard.size()), rows(new float[count * shard.spec().stored_width()]) {
  numbers.reserve(count);
}

Shard::Shard(const TableSpec& spec) : spec_(spec), records_(spec.stored_width()) {}

size_t Shard::bytes() const {
  const size_t each = records_.stride() * sizeof(float) + (evicts() ? sizeof(Recency::Entry) : 0);
  return size() * each + index_.bytes();
}

void Shard::pull(Keys keys, float* weights) const {
  for_each_group(keys, [&](Keys group, std::span<uint32_t> numbers) {
    index_.find(group, numbers.data());
    for (const uint32_t number : numbers) {
      if (number != 0) {
        copy_row(records_.row(number), spec_.width, weights);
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
    float* backups = undo.rows.get() + undo.numbers.size() * spec_.stored_width();
    worst = std::max(worst, apply_gradients(spec_, records_, numbers, gradients, backups));
    undo.numbers.insert(undo.numbers.end(), numbers.begin(), numbers.end());
    gradients += numbers.size() * spec_.width;
  });
  return worst;
}

void Shard::keep(const Undo& undo) {
  if (!evicts()) return;
  for (const uint32_t number : undo.numbers) touch(number);
}

void Shard::revert(const Undo& undo) {
  const size_t width = spec_.stored_width();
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
      copy_row(stored_rows, spec_.stored_width(), records_.row(number));
      stored_rows += spec_.stored_width();
      if (evicts()) touch(number);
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
    copy_row(records_.row(first + i + 1), width, stored_rows + i * width);
  }
}

void Shard::clear() {
  records_.truncate(0);
  index_.rebuild();
}

void Shard::append(const float* record, Stamp stamp) {
  records_.reserve(size() + 1);
  const uint32_t number = records_.add(key_of(record));
  copy_row(record + kKeyFloats, spec_.stored_width(), records_.row(number));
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
  float* row = records_.row(number);
  std::fill_n(row, spec_.stored_width(), 0.0F);
  if (spec_.init_range != 0) {
    const uint64_t stream = mix(mix(key) + spec_.seed);
    for (size_t i = 0; i < spec_.width; ++i)
      row[i] = spec_.init_range * signed_unit(mix(stream + i));
  }
  return number;
}

void Shard::touch(uint32_t number) {
  if (number == 0) return;
  recency_.remove(number);
  recency_.add(number);
}

}  // namespace psrun::ps

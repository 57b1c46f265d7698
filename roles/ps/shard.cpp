#include "ps/shard.hpp"

#include <array>
#include <bit>

#include "ps/hash.hpp"
#include "ps/optimizer.hpp"

namespace psrun::ps {
namespace {

constexpr size_t kLineFloats = 64 / sizeof(float);

// Keys are looked up in groups, so that their cache misses overlap.
constexpr size_t kGroup = 64;

template <typename Visit>
void for_each_group(std::span<const Key> keys, Visit visit) {
  std::array<float*, kGroup> rows;
  for (size_t first = 0; first < keys.size(); first += kGroup) {
    const size_t count = std::min(kGroup, keys.size() - first);
    visit(keys.subspan(first, count), std::span(rows).first(count));
  }
}

}  // namespace

Shard::Shard(const TableSpec& spec) : spec_(spec), stride_(kKeyFloats + spec.stored_width()) {
  reserve(1);
  rebuild_index(1);
}

size_t Shard::bytes() const {
  const size_t each = stride_ * sizeof(float) + (evicts() ? sizeof(Recency::Entry) : 0);
  return size_ * each + index_.size() * sizeof(Slot);
}

void Shard::pull(std::span<const Key> keys, float* weights) const {
  for_each_group(keys, [&](std::span<const Key> group, std::span<float*> rows) {
    find(group, rows.data());
    for (const float* found : rows) {
      if (found != nullptr) {
        copy_row(found, spec_.width, weights);
      } else {
        std::fill_n(weights, spec_.width, 0.0F);
      }
      weights += spec_.width;
    }
  });
}

void Shard::push(std::span<const Key> keys, const float* gradients, const Admit& admit) {
  for_each_group(keys, [&](std::span<const Key> group, std::span<float*> rows) {
    find_or_create(group, rows.data(), admit);
    update(spec_, rows, gradients);
    gradients += rows.size() * spec_.width;
  });
  evict();
}

void Shard::assign(std::span<const Key> keys, const float* stored_rows) {
  for_each_group(keys, [&](std::span<const Key> group, std::span<float*> rows) {
    find_or_create(group, rows.data(), nullptr);
    for (float* found : rows) {
      copy_row(stored_rows, spec_.stored_width(), found);
      stored_rows += spec_.stored_width();
    }
  });
  evict();
}

// The last record fills the gap.
void Shard::erase(Key key) {
  const size_t slot = locate(key);
  const uint32_t number = number_in(index_[slot]);
  if (number == 0) return;
  vacate(slot);
  if (evicts()) recency_.remove(number);
  const auto last = static_cast<uint32_t>(size_--);
  if (number == last) return;
  index_[locate(key_of(record(last)))] -= last - number;
  std::copy_n(record(last), stride_, record(number));
  if (evicts()) recency_.renumber(last, number);
}

void Shard::end_step() {
  recency_.end_step();
  evict();
}

void Shard::read(size_t first, std::span<Key> keys, float* stored_rows) const {
  const size_t width = spec_.stored_width();
  for (size_t i = 0; i < keys.size(); ++i) {
    const float* stored = record(first + i + 1);
    keys[i] = key_of(stored);
    copy_row(stored + kKeyFloats, width, stored_rows + i * width);
  }
}

void Shard::clear() {
  std::fill_n(&index_[0], index_.size(), Slot{});
  size_ = 0;
}

void Shard::append(const float* record_to_copy, uint32_t age) {
  reserve(size_ + 1);
  std::copy_n(record_to_copy, stride_, record(++size_));
  if (evicts()) recency_.add(size_, age);
}

void Shard::finish_appending() {
  rebuild_index(size_);
  if (evicts()) recency_.sort(size_);
  evict();
}

// The first slot from `start` on that is free or has the tag.
size_t Shard::probe(size_t start, uint32_t tag) const {
  size_t at = start & slot_mask();
  while (tag_of(index_[at]) != tag && index_[at] != 0) at = (at + 1) & slot_mask();
  return at;
}

// The key's slot, or the free one where it belongs.
size_t Shard::locate(Key key) const {
  const uint64_t hash = mix(key);
  size_t at = probe(hash, tag_of(hash));
  while (index_[at] != 0 && key_of(record(number_in(index_[at]))) != key) {
    at = probe(at + 1, tag_of(hash));
  }
  return at;
}

// Three passes, each using what the one before has prefetched. A missing row is null.
void Shard::find(std::span<const Key> keys, float** rows) const {
  const auto row_at = [&](size_t at) {
    return index_[at] != 0 ? record(number_in(index_[at])) + kKeyFloats : nullptr;
  };
  std::array<uint64_t, kGroup> hashes;
  for (size_t i = 0; i < keys.size(); ++i) {
    hashes[i] = mix(keys[i]);
    __builtin_prefetch(&index_[hashes[i] & slot_mask()]);
  }
  const size_t ahead = std::min(stride_, 4 * kLineFloats);
  for (size_t i = 0; i < keys.size(); ++i) {
    rows[i] = row_at(probe(hashes[i], tag_of(hashes[i])));
    if (rows[i] == nullptr) continue;
    const float* start = rows[i] - kKeyFloats;
    for (size_t offset = 0; offset < ahead; offset += kLineFloats)
      __builtin_prefetch(start + offset);
    __builtin_prefetch(start + ahead - 1);
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] != nullptr && key_of(rows[i] - kKeyFloats) != keys[i]) {
      rows[i] = row_at(locate(keys[i]));
    }
  }
}

void Shard::find_or_create(std::span<const Key> keys, float** rows, const Admit& admit) {
  const size_t most = size_ + keys.size();
  reserve(most);  // Growing moves the rows, so it comes first.
  if (most * 4 > index_.size() * 3) rebuild_index(most);
  find(keys, rows);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == nullptr) rows[i] = create(keys[i], admit);
    if (!evicts() || rows[i] == nullptr) continue;
    const uint32_t number = (rows[i] - &records_[0]) / stride_ + 1;
    recency_.remove(number);
    recency_.add(number);
  }
}

float* Shard::create(Key key, const Admit& admit) {
  Slot& slot = index_[locate(key)];
  if (slot != 0) return record(number_in(slot)) + kKeyFloats;  // It came earlier in this group.
  if (admit && !admit(key)) return nullptr;
  slot = tag_of(mix(key)) | ++size_;
  if (evicts()) recency_.add(size_);
  std::memcpy(record(size_), &key, sizeof key);
  float* created = record(size_) + kKeyFloats;
  std::fill_n(created, stride_ - kKeyFloats, 0.0F);
  if (spec_.init_range != 0) {
    const uint64_t stream = mix(mix(key) + spec_.seed);
    for (size_t i = 0; i < spec_.width; ++i) {
      created[i] = spec_.init_range * signed_unit(mix(stream + i));
    }
  }
  return created;
}

// A probe stops at a free slot, so later keys that had passed over this one move back.
void Shard::vacate(size_t slot) {
  const size_t mask = slot_mask();
  for (size_t at = (slot + 1) & mask; index_[at] != 0; at = (at + 1) & mask) {
    const size_t home = mix(key_of(record(number_in(index_[at]))));
    if (((at - home) & mask) < ((at - slot) & mask)) continue;
    index_[slot] = index_[at];
    slot = at;
  }
  index_[slot] = 0;
}

void Shard::evict() {
  const auto too_many = [&] { return spec_.max_rows != 0 && size_ > spec_.max_rows; };
  const auto too_old = [&] {
    return spec_.max_age != 0 && recency_.age(recency_.oldest()) > spec_.max_age;
  };
  while (size_ > 0 && (too_many() || too_old())) erase(key_of(record(recency_.oldest())));
}

void Shard::reserve(size_t count) {
  if (count > UINT32_MAX) throw std::length_error("a table is full: use more servers");
  if (count * stride_ > records_.size()) records_.grow(std::bit_ceil(count * stride_));
  if (evicts()) recency_.reserve(count);
}

// The records hold their keys, so the old index can go before the new one is made.
void Shard::rebuild_index(size_t count) {
  index_.release();
  index_.grow(std::bit_ceil(count * 4 / 3 + 1));
  for (size_t number = 1; number <= size_; ++number) {
    __builtin_prefetch(&index_[mix(key_of(record(std::min(number + 16, size_)))) & slot_mask()]);
    const Key key = key_of(record(number));
    Slot& slot = index_[locate(key)];
    if (slot != 0) throw Error("key " + std::to_string(key) + " has two rows");
    slot = tag_of(mix(key)) | number;
  }
}

}  // namespace psrun::ps

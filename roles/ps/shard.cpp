#include "ps/shard.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "ps/hash.hpp"
#include "ps/optimizer.hpp"

namespace psrun::ps {
namespace {

constexpr size_t kKeyFloats = sizeof(Key) / sizeof(float);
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

uint32_t tag_of(uint64_t hash) { return hash >> 32; }

}  // namespace

Shard::Shard(const TableSpec& spec) : spec_(spec), stride_(kKeyFloats + spec.stored_width()) {
  reserve(1);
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

void Shard::push(std::span<const Key> keys, const float* gradients) {
  for_each_group(keys, [&](std::span<const Key> group, std::span<float*> rows) {
    find_or_create(group, rows.data());
    update(spec_, rows, gradients);
    gradients += rows.size() * spec_.width;
  });
}

void Shard::assign(std::span<const Key> keys, const float* stored_rows) {
  for_each_group(keys, [&](std::span<const Key> group, std::span<float*> rows) {
    find_or_create(group, rows.data());
    for (float* found : rows) {
      copy_row(stored_rows, spec_.stored_width(), found);
      stored_rows += spec_.stored_width();
    }
  });
}

void Shard::read(size_t first, std::span<Key> keys, float* stored_rows) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    const float* stored = row(first + i + 1);
    keys[i] = key_of(stored);
    copy_row(stored, spec_.stored_width(), stored_rows + i * spec_.stored_width());
  }
}

void Shard::clear() {
  std::fill_n(&rows_[0], size_ * stride_, 0.0F);
  std::fill_n(&index_[0], index_.size(), Slot{});
  size_ = 0;
}

float* Shard::row(uint32_t number) const { return &rows_[(number - 1) * stride_ + kKeyFloats]; }

Key Shard::key_of(const float* row) const {
  Key key = 0;
  std::memcpy(&key, row - kKeyFloats, sizeof key);
  return key;
}

// The first slot from `start` on that is free or has the tag.
size_t Shard::probe(size_t start, uint32_t tag) const {
  const size_t mask = index_.size() - 1;
  size_t at = start & mask;
  while (index_[at].tag != tag && index_[at].number != 0) at = (at + 1) & mask;
  return at;
}

// The key's slot, or the free one where it belongs.
size_t Shard::locate(Key key) const {
  const uint64_t hash = mix(key);
  size_t at = probe(hash, tag_of(hash));
  while (index_[at].number != 0 && key_of(row(index_[at].number)) != key) {
    at = probe(at + 1, tag_of(hash));
  }
  return at;
}

// Three passes, each using what the one before has prefetched. A missing row is null.
void Shard::find(std::span<const Key> keys, float** rows) const {
  const auto row_at = [&](size_t at) {
    return index_[at].number ? row(index_[at].number) : nullptr;
  };
  std::array<uint64_t, kGroup> hashes;
  for (size_t i = 0; i < keys.size(); ++i) {
    hashes[i] = mix(keys[i]);
    __builtin_prefetch(&index_[hashes[i] & (index_.size() - 1)]);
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
    if (rows[i] != nullptr && key_of(rows[i]) != keys[i]) rows[i] = row_at(locate(keys[i]));
  }
}

void Shard::find_or_create(std::span<const Key> keys, float** rows) {
  reserve(size_ + keys.size());  // Growing moves the rows, so it comes first.
  find(keys, rows);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == nullptr) rows[i] = create(keys[i]);
  }
}

float* Shard::create(Key key) {
  Slot& slot = index_[locate(key)];
  if (slot.number != 0) return row(slot.number);  // It came earlier in the same group.
  slot = {tag_of(mix(key)), static_cast<uint32_t>(++size_)};
  float* created = row(slot.number);
  std::memcpy(created - kKeyFloats, &key, sizeof key);
  if (spec_.init_range != 0) {
    const uint64_t stream = mix(mix(key) + spec_.seed);
    for (size_t i = 0; i < spec_.width; ++i) {
      created[i] = spec_.init_range * signed_unit(mix(stream + i));
    }
  }
  return created;
}

void Shard::reserve(size_t count) {
  if (count > UINT32_MAX) throw std::length_error("a table is full: use more servers");
  if (count * stride_ > rows_.size()) rows_.grow(std::bit_ceil(count * stride_));
  if (count * 4 <= index_.size() * 3) return;
  // The rows hold their keys, so the old index can go before the new one is made.
  index_.release();
  index_.grow(std::bit_ceil(count * 4 / 3 + 1));
  for (size_t number = 1; number <= size_; ++number) {
    const Key key = key_of(row(number));
    index_[locate(key)] = {tag_of(mix(key)), static_cast<uint32_t>(number)};
  }
}

}  // namespace psrun::ps

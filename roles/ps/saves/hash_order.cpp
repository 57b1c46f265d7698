#include "ps/saves/hash_order.hpp"

#include <numeric>

#include "ps/table/hash.hpp"

namespace psrun::ps {
namespace {

// A bucket should fit the cache, and so should the places where the buckets are being filled.
constexpr int kBitsOfABucketsSize = 12;
constexpr int kMostBucketBits = 13;

int bits_for(size_t count) { return static_cast<int>(std::bit_width(count)); }

// A counting sort by the `bits` that follow the `known` highest ones. `for_each` goes through the
// entries. Returns where each group ends.
template <typename ForEach, typename Allocate>
std::vector<uint32_t> deal(ForEach for_each, int known, int bits, Allocate allocate) {
  const auto group_of = [=](uint64_t entry) { return entry << known >> 1 >> (63 - bits); };
  std::vector<uint32_t> places((size_t{1} << bits) + 1);
  for_each([&](uint64_t entry) { ++places[group_of(entry) + 1]; });
  std::partial_sum(places.begin(), places.end(), places.begin());
  uint64_t* out = allocate(places.back());
  for_each([&](uint64_t entry) { out[places[group_of(entry)]++] = entry; });
  return places;
}

}  // namespace

HashOrder::HashOrder(const Records& records, const Changes* only)
    : records_(records),
      bucket_bits_(std::clamp(bits_for(records.size()) - kBitsOfABucketsSize, 0, kMostBucketBits)) {
  const auto for_each = [&](auto visit) {
    for (size_t number = 1; number <= records.size(); ++number) {
      if (only != nullptr && !only->has_changed(number)) continue;
      visit((mix(records.key(number)) >> 32 << 32) | number);
    }
  };
  bucket_ends_ = deal(for_each, 0, bucket_bits_, [&](size_t count) {
    entries_.resize(count);
    return entries_.data();
  });
}

void HashOrder::sort_next_bucket() {
  const std::span bucket = std::span(entries_).first(bucket_ends_[next_bucket_++]).subspan(sorted_);
  sorted_ += bucket.size();
  const std::vector<uint64_t> unsorted(bucket.begin(), bucket.end());
  const auto for_each = [&](auto visit) { std::ranges::for_each(unsorted, visit); };
  const int bits = std::min(bits_for(bucket.size()), 32 - bucket_bits_);
  const auto by_hash = [&](uint64_t a, uint64_t b) {
    return (a ^ b) >> 32 != 0 ? a < b : mix(records_.key(a)) < mix(records_.key(b));
  };
  uint32_t first = 0;
  for (const uint32_t end :
       deal(for_each, bucket_bits_, bits, [&](size_t) { return bucket.data(); })) {
    if (end - first > 1) std::sort(bucket.begin() + first, bucket.begin() + end, by_hash);
    first = end;
  }
}

}  // namespace psrun::ps

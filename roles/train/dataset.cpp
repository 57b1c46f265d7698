#include "train/dataset.hpp"

#include <bit>
#include <psrun/sdk.hpp>

#include "ps/hash.hpp"
#include "train/clicks.hpp"
#include "train/libsvm.hpp"

namespace psrun::train {
namespace {

// Checkpoints store sums of this, so it must not change.
uint64_t hash_of(const Row& row) {
  uint64_t hash = row.label == 1 ? 1 : 0;
  for (const Feature& feature : row.features) {
    hash += ps::mix(ps::mix(feature.id) + std::bit_cast<uint32_t>(feature.value));
  }
  return ps::mix(hash);
}

}  // namespace

Dataset::Dataset(Open open, Share share) : open_(std::move(open)), share_(share) {
  const auto reader = read();
  for (Row row; reader->next(row); ++fingerprint_.rows) {
    if (row.label != 1) negative_label_ = row.label;
    const uint64_t hash = hash_of(row);
    fingerprint_.content += hash;
    fingerprint_.order += ps::mix(hash + share.index + rows() * share.count);
    if (rows() % 4096 == 0) beat();
  }
}

Dataset Dataset::from_files(const std::string& path, Share share) {
  const auto files = list_parts(path);
  const auto digests = std::make_shared<FileDigests>();
  try {
    return {[=](Share part) { return read_libsvm(files, part, digests); }, share};
  } catch (const std::runtime_error&) {
    // An earlier bad line may be in another share. Whoever fails first should name that one.
    const Dataset whole([&](Share all) { return read_libsvm(files, all); }, Share{});
    throw;
  }
}

Dataset Dataset::generated(uint64_t rows, uint64_t seed, Share share) {
  return {[=](Share part) { return generate_clicks(rows, seed, part); }, share};
}

}  // namespace psrun::train

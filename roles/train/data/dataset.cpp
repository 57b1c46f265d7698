#include "train/data/dataset.hpp"

#include <psrun/sdk.hpp>

#include "ps/table/hash.hpp"
#include "train/data/clicks.hpp"

namespace psrun::train {

Dataset::Dataset(Open open, Share share) : open_(std::move(open)), share_(share) {
  const auto reader = read();
  for (Row row; reader->next(row); ++fingerprint_.rows) {
    if (row.label != 1) negative_label_ = row.label;
    classes_.add(row);
    weight_ += row.weight;
    const uint64_t hash = hash_of(row);
    fingerprint_.content += hash;
    fingerprint_.order += ps::mix(hash + share.index + rows() * share.count);
    if (rows() % 4096 == 0) beat();
  }
}

std::unique_ptr<RowReader> Dataset::read_mixed() const {
  return classes_.has_long_runs() ? interleave(read(), read(), classes_.positive_share()) : read();
}

Dataset Dataset::from_files(const std::string& path, Share share, const Layout& layout) {
  const auto files = list_parts(path);
  const Open open = [=](Share part, std::shared_ptr<Findings> findings) {
    return read_files(files, layout, part, std::move(findings));
  };
  try {
    return {open, share};
  } catch (const std::runtime_error&) {
    // An earlier bad line may be in another share. Whoever fails first should name that one.
    const Dataset whole(open, Share{});
    throw;
  }
}

Dataset Dataset::generated(uint64_t rows, uint64_t seed, Share share) {
  Dataset data([=](Share part, const auto&) { return generate_clicks(rows, seed, part); }, share);
  data.findings_->columns.emplace();
  return data;
}

}  // namespace psrun::train

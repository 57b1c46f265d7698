#include "train/dataset.hpp"

#include <psrun/sdk.hpp>

#include "train/clicks.hpp"
#include "train/libsvm.hpp"

namespace psrun::train {

Dataset::Dataset(Open open, Share share) : open_(std::move(open)), share_(share) {
  const auto reader = read();
  for (Row row; reader->next(row); ++rows_) {
    if (row.label != 1) negative_label_ = row.label;
    if (rows_ % 4096 == 0) beat();
  }
}

Dataset Dataset::from_files(const std::string& path, Share share) {
  const Open open = [files = list_parts(path)](Share part) { return read_libsvm(files, part); };
  try {
    return {open, share};
  } catch (const std::runtime_error&) {
    // An earlier bad line may be in another share. Whoever fails first should name that one.
    const Dataset whole(open, Share{});
    throw;
  }
}

Dataset Dataset::generated(uint64_t rows, uint64_t seed, Share share) {
  return {[=](Share part) { return generate_clicks(rows, seed, part); }, share};
}

}  // namespace psrun::train

// One server's file of a save, in any format.
#pragma once

#include <functional>

#include "ps/protocol/file_orders.hpp"
#include "ps/saves/disk.hpp"
#include "ps/table/local_table.hpp"

namespace psrun::ps {

// A table's rows, or the counts of its keys that await admission.
struct Section {
  std::string table;
  bool are_counts = false;
  uint64_t rows = 0;
  uint64_t dense_size = 0;
  uint32_t width = 0;
  Rule rule = Rule::kSgd;
  bool has_stamps = false;
  std::optional<float> rate;
  Precision precision = Precision::kFloat32;
  uint32_t steps = 0;
  bool partial = false;       // Only what has changed since the parent. Its removals follow it.
  bool are_removals = false;  // Keys alone.

  TableSpec spec() const { return {.width = width, .optimizer = {rule}, .precision = precision}; }
  size_t record_floats() const { return kKeyFloats + (are_removals ? 0 : packed_width(spec())); }

  bool plausible() const {
    return table.size() <= kMaxNameBytes && rows <= UINT32_MAX && width > 0 && width <= kMaxWidth &&
           rule <= Rule::kUncorrectedAdam && precision <= Precision::kBfloat16;
  }
};

// Its calls throw Damaged.
class SavedRows {
 public:
  // Records end to end, and a stamp for each if the section has stamps.
  using Take = std::function<void(std::span<const float> records, std::span<const Stamp> stamps)>;

  virtual ~SavedRows() = default;

  const std::vector<Section>& sections() const { return sections_; }

  // Damage may be found only at the end, so what `take` got counts once this has returned.
  virtual void read(size_t section, const Take& take) = 0;

  // The key's record, until the next call, or null.
  virtual const float* find(size_t section, Key key) = 0;

 protected:
  std::vector<Section> sections_;
};

// Both throw Damaged if the file is missing. `folder` is the generation's.
std::unique_ptr<File> open_saved(Disk& disk, const Path& path);
std::unique_ptr<SavedRows> open_rows(Disk& disk, const Path& folder, const Manifest& save,
                                     uint32_t server);

}  // namespace psrun::ps

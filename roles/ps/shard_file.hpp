// One server's file of a save: a FileHeader, then sections. A section is a Section, the table's
// name, a checksum, blocks of up to 1 MiB of records, each followed by the records' ages if there
// are any, and another checksum. Both run from the start of the section.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "ps/local_table.hpp"

namespace psrun::ps {

constexpr uint32_t kSaveFormat = 1;

struct Section {
  uint64_t rows = 0;
  uint64_t dense_size = 0;
  uint32_t width = 0;
  Rule rule = Rule::kSgd;
  uint16_t are_counts = 0;  // Of keys that await admission.
  uint16_t has_ages = 0;
  uint32_t name_bytes = 0;

  TableSpec spec() const { return {width, {rule}}; }
  size_t record_floats() const { return kKeyFloats + spec().stored_width(); }
};

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
using LocalTables = std::vector<std::unique_ptr<LocalTable>>;

// Return once the bytes are on disk.
void write_shard_file(const std::filesystem::path& path, const LocalTables& tables);
void write_text_file(const std::filesystem::path& path, std::string_view text);

class ShardFileReader {
 public:
  explicit ShardFileReader(const std::filesystem::path& path);

  // Goes to the next section, whether or not this one was read. False at the end.
  bool next();
  const Section& section() const { return section_; }
  const std::string& name() const { return name_; }

  // Damage is found only at the end, so what `visit` got counts once this has returned.
  using Visit = std::function<void(std::span<const float> records, std::span<const uint32_t> ages)>;
  void read(const Visit& visit);

 private:
  void take(std::span<std::byte> bytes);
  void verify();
  void require(bool holds) const;

  std::string path_;
  File file_;
  uint64_t file_bytes_ = 0;
  uint64_t section_end_ = 0;
  uint32_t sections_left_ = 0;
  uint64_t checksum_ = 0;
  Section section_;
  std::string name_;
};

}  // namespace psrun::ps

#include "ps/saves/format1.hpp"

#include <array>
#include <map>

#include "ps/protocol/key_map.hpp"
#include "ps/saves/checksum.hpp"
#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

struct OldHeader {
  std::array<char, 8> magic;
  uint32_t format;
  uint32_t sections;
};

struct OldSectionHead {
  uint64_t rows;
  uint64_t dense_size;
  uint32_t width;
  Rule rule;
  uint16_t are_counts;
  uint16_t has_ages;
  uint32_t name_bytes;
};

class Format1Reader : public SavedRows {
 public:
  Format1Reader(std::unique_ptr<File> file, Path path, const Manifest& save, uint32_t server)
      : file_(std::move(file)),
        path_(std::move(path)),
        key_map_(save.rows.size()),
        server_(server) {
    Cursor cursor;
    const auto header = next<OldHeader>(cursor);
    require(as_text(bytes_of(header.magic)) == "PSRUNROW" && header.format == 1 &&
            header.sections <= 2 * kMaxTables);
    for (uint32_t i = 0; i < header.sections; ++i) cursor = {read_head(cursor.offset)};
    require(cursor.offset == file_->size());
  }

  void read(size_t index, const Take& take) override {
    const Section& section = sections_[index];
    const Spread spread(table_id(section.table), section.dense_size, section.width);
    const size_t floats = section.record_floats();
    const size_t block_rows = std::max<size_t>(1, (1 << 20) / (floats * sizeof(float)));
    Cursor cursor = starts_[index];
    for (size_t first = 0; first < section.rows; first += block_rows) {
      const size_t count = std::min(block_rows, section.rows - first);
      const auto records = next<float>(cursor, count * floats);
      std::vector<Stamp> stamps;
      for (const uint32_t age : next<uint32_t>(cursor, section.has_stamps ? count : 0)) {
        stamps.push_back({age});
      }
      // Nothing else in this format tells the file from another server's.
      for (size_t i = 0; i < count; ++i) {
        require(key_map_.server_of(spread, key_of(&records[i * floats])) == server_);
      }
      take(records, stamps);
    }
    verify(cursor);
  }

  // This format has no order, so a section is read into memory at the first look.
  const float* find(size_t index, Key key) override {
    if (!in_memory_.contains(index)) {
      const TableSpec spec = sections_[index].spec();
      auto shard = std::make_unique<Shard>(spec);
      read(index, [&](std::span<const float> records, auto /*stamps*/) {
        for (size_t at = 0; at < records.size(); at += shard->records().stride()) {
          shard->append(&records[at], spec, {});
        }
      });
      shard->finish_appending();
      in_memory_[index] = std::move(shard);
    }
    return in_memory_[index]->find(key);
  }

 private:
  struct Cursor {
    uint64_t offset = 0;
    uint64_t checksum = 0;
  };

  // Returns the section's end.
  uint64_t read_head(uint64_t offset) {
    Cursor cursor{offset};
    const auto head = next<OldSectionHead>(cursor);
    require(head.name_bytes <= kMaxNameBytes && head.has_ages <= 1);
    const auto name = next<char>(cursor, head.name_bytes);
    verify(cursor);
    sections_.push_back({{name.begin(), name.end()},
                         head.are_counts != 0,
                         head.rows,
                         head.dense_size,
                         head.width,
                         head.rule,
                         head.has_ages != 0});
    require(sections_.back().plausible());
    starts_.push_back(cursor);
    const size_t floats = sections_.back().record_floats() + head.has_ages;
    return cursor.offset + head.rows * floats * sizeof(float) + sizeof cursor.checksum;
  }

  template <typename T>
  std::vector<T> next(Cursor& cursor, size_t count) {
    std::vector<T> values(count);
    const auto bytes = std::as_writable_bytes(std::span(values));
    require(file_->read(cursor.offset, bytes));
    cursor = {cursor.offset + bytes.size(), checksum_of(bytes, cursor.checksum)};
    return values;
  }

  template <typename T>
  T next(Cursor& cursor) {
    return next<T>(cursor, 1).front();
  }

  void verify(Cursor& cursor) {
    const uint64_t computed = cursor.checksum;
    require(next<uint64_t>(cursor) == computed);
  }

  void require(bool holds) const {
    if (!holds) throw_damaged(path_);
  }

  std::unique_ptr<File> file_;
  Path path_;
  KeyMap key_map_;
  uint32_t server_;
  std::map<size_t, std::unique_ptr<Shard>> in_memory_;
  std::vector<Cursor> starts_;  // Of each section's records.
};

}  // namespace

std::unique_ptr<SavedRows> read_format1(std::unique_ptr<File> file, const Path& path,
                                        const Manifest& save, uint32_t server) {
  return std::make_unique<Format1Reader>(std::move(file), path, save, server);
}

}  // namespace psrun::ps

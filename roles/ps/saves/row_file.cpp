#include "ps/saves/row_file.hpp"

#include <array>
#include <set>

#include "ps/saves/checksum.hpp"
#include "ps/saves/hash_order.hpp"
#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

constexpr size_t kBlockBytes = 4096;
constexpr size_t kTransferBytes = 1 << 20;

struct FileHeader {
  std::array<char, 8> magic{'P', 'S', 'R', 'U', 'N', 'R', 'O', 'W'};
  uint32_t format = kSaveFormat;
  uint32_t sections = 0;
  uint64_t blocks_offset = 0;
};

enum class Content : uint8_t { kRows, kCounts, kRemovedRows, kRemovedCounts };

enum Flag : uint16_t { kHasStamps = 1, kHasRate = 2, kPartial = 4 };

struct SectionHead {
  uint64_t rows = 0;
  uint64_t dense_size = 0;
  uint64_t digest = 0;  // The sum of the blocks' checksums.
  uint32_t width = 0;
  Rule rule = Rule::kSgd;
  float rate = 0;
  uint32_t steps = 0;  // The table's count of them, from which ages are reckoned.
  Content content = Content::kRows;
  uint8_t precision = 0;
  uint16_t flags = 0;
  uint32_t name_bytes = 0;
};
static_assert(sizeof(FileHeader) == 24 && sizeof(SectionHead) == 48, "they have no padding");

constexpr size_t kMaxSections = 4 * kMaxTables;

// The sizes of a section's blocks.
struct Blocks {
  Blocks(size_t record_floats, bool has_stamps)
      : record_bytes(record_floats * sizeof(float)),
        stamp_bytes(has_stamps ? sizeof(Stamp) : 0),
        rows_each(std::max<size_t>(1, kBlockBytes / record_bytes)) {}

  uint64_t bytes(uint64_t rows) const {
    const uint64_t count = (rows + rows_each - 1) / rows_each;
    return rows * (record_bytes + stamp_bytes) + count * sizeof(uint64_t);
  }

  // So many whole blocks are read or written at once.
  size_t rows_per_transfer() const {
    return rows_each * std::max<size_t>(1, kTransferBytes / bytes(rows_each));
  }

  size_t record_bytes;
  size_t stamp_bytes;
  size_t rows_each;
};

uint64_t seed_of(uint64_t token, uint32_t server) { return mix(token) + server; }

class RowWriter {
 public:
  RowWriter(File& file, uint64_t seed, uint64_t offset)
      : file_(file), seed_(seed), offset_(offset) {}

  uint64_t offset() const { return offset_; }

  // Fills in the head's rows and digest. `recency` is null if there are no stamps.
  void write(const Records& records, const Changes* only, const Recency* recency,
             SectionHead& head) {
    const Blocks blocks(records.stride(), recency != nullptr);
    HashOrder order(records, only);
    const auto ranks =
        recency != nullptr ? recency->ranks(records.size()) : std::vector<uint32_t>();
    head.rows = order.size();
    head.digest = 0;
    for (size_t first = 0; first < order.size(); first += blocks.rows_each) {
      const size_t end = std::min(first + blocks.rows_each, order.size());
      const size_t start = buffer_.size();
      for (size_t i = first; i < end; ++i) {
        records.prefetch(order[std::min(i + 32, order.size() - 1)]);
        buffer_ += as_text(std::as_bytes(std::span(records[order[i]], records.stride())));
      }
      for (size_t i = first; i < end && recency != nullptr; ++i) {
        pack(buffer_, Stamp{recency->age(order[i]), ranks[order[i]]});
      }
      const uint64_t sum = checksum_at(text_bytes(buffer_).subspan(start), seed_, offset_ + start);
      pack(buffer_, sum);
      head.digest += sum;
      if (buffer_.size() >= kTransferBytes) flush();
    }
  }

  void flush() {
    file_.write(offset_, text_bytes(buffer_));
    offset_ += buffer_.size();
    buffer_.clear();
  }

 private:
  File& file_;
  uint64_t seed_;
  uint64_t offset_;  // Of the buffer in the file.
  std::string buffer_;
};

class RowReader : public SavedRows {
 public:
  RowReader(std::unique_ptr<File> file, Path path, uint64_t seed, FileEntry listed)
      : file_(std::move(file)), path_(std::move(path)), seed_(seed) {
    require(file_->size() == listed.size);
    const auto header = unpacked<FileHeader>(fetch(0, sizeof(FileHeader)));
    require(header.blocks_offset <= kMaxSections * (sizeof(SectionHead) + kMaxNameBytes));
    Bytes front = fetch(0, header.blocks_offset);
    require(checksum_at(front, seed_) == listed.checksum);
    next_in(front, sizeof header);
    uint64_t offset = header.blocks_offset;
    for (uint32_t i = 0; i < header.sections; ++i) offset += add_section(front, offset);
    require(offset == listed.size);
  }

  void read(size_t index, const Take& take) override {
    const Section& section = sections_[index];
    const Blocks blocks(section.record_floats(), section.has_stamps);
    uint64_t offset = places_[index].offset;
    uint64_t digest = places_[index].digest;
    std::vector<float> records;
    std::vector<Stamp> stamps;
    for (uint64_t left = section.rows; left > 0;) {
      const size_t count = std::min(left, blocks.rows_per_transfer());
      records.resize(count * section.record_floats());
      stamps.resize(section.has_stamps ? count : 0);
      Bytes rest = fetch(offset, blocks.bytes(count));
      for (size_t first = 0; first < count; first += blocks.rows_each) {
        const size_t rows = std::min(blocks.rows_each, count - first);
        const uint64_t sum =
            checksum_at(rest.first(blocks.bytes(rows) - sizeof sum), seed_, offset);
        copy(rest, rows * blocks.record_bytes, &records[first * section.record_floats()]);
        if (section.has_stamps) copy(rest, rows * blocks.stamp_bytes, &stamps[first]);
        require(ps::take<uint64_t>(rest) == sum);
        digest -= sum;
        offset += blocks.bytes(rows);
      }
      take(records, stamps);
      left -= count;
    }
    require(digest == 0);
  }

  // Hashes are spread evenly, so a block's neighbours tell well how far away the key is. The
  // search begins at the block that was read last, so keys in order of their hashes cost least.
  const float* find(size_t index, Key key) override {
    const Section& section = sections_[index];
    const Blocks blocks(section.record_floats(), section.has_stamps);
    const uint64_t hash = mix(key);
    uint64_t first = 0;
    uint64_t end = (section.rows + blocks.rows_each - 1) / blocks.rows_each;
    uint64_t low = 0;
    uint64_t high = UINT64_MAX;
    for (int probes = 0; first < end; ++probes) {
      const double share = probes < 8 ? double(hash - low) / (double(high - low) + 1) : 0.5;
      uint64_t block = std::min(first + uint64_t(share * double(end - first)), end - 1);
      if (probes == 0) block = places_[index].last_block.value_or(block);
      const auto records = fetch_block(index, blocks, block);
      const uint64_t least = mix(key_of(records.data()));
      const uint64_t most = mix(key_of(records.last(section.record_floats()).data()));
      if (hash < least) {
        std::tie(end, high) = std::pair(block, least);
      } else if (hash > most) {
        std::tie(first, low) = std::pair(block + 1, most);
      } else {
        for (size_t at = 0; at < records.size(); at += section.record_floats()) {
          if (key_of(&records[at]) == key) return &records[at];
        }
        break;
      }
    }
    return nullptr;
  }

 private:
  std::span<const float> fetch_block(size_t index, const Blocks& blocks, uint64_t block) {
    Place& place = places_[index];
    if (place.last_block == block) return place.last_records;
    const uint64_t first = block * blocks.rows_each;
    const size_t rows = std::min(blocks.rows_each, sections_[index].rows - first);
    const uint64_t offset = place.offset + blocks.bytes(first);
    const Bytes bytes = fetch(offset, blocks.bytes(rows));
    const Bytes content = bytes.first(bytes.size() - sizeof(uint64_t));
    require(unpacked<uint64_t>(bytes.last(sizeof(uint64_t))) ==
            checksum_at(content, seed_, offset));
    const auto records = as_array<float>(bytes.first(rows * blocks.record_bytes));
    place.last_block = block;
    place.last_records.assign(records.begin(), records.end());
    return place.last_records;
  }

  struct Place {
    uint64_t offset;
    uint64_t digest;
    std::optional<uint64_t> last_block;  // Of those that find() has read.
    std::vector<float> last_records;
  };

  static void copy(Bytes& from, size_t count, void* to) {
    std::memcpy(to, take_bytes(from, count).data(), count);
  }

  // Returns the size of its blocks.
  uint64_t add_section(Bytes& front, uint64_t offset) {
    const auto head = unpacked<SectionHead>(next_in(front, sizeof(SectionHead)));
    require(head.content <= Content::kRemovedCounts);
    sections_.push_back(
        {.table = std::string(as_text(next_in(front, head.name_bytes))),
         .are_counts = head.content == Content::kCounts || head.content == Content::kRemovedCounts,
         .rows = head.rows,
         .dense_size = head.dense_size,
         .width = head.width,
         .rule = head.rule,
         .has_stamps = (head.flags & kHasStamps) != 0,
         .rate = (head.flags & kHasRate) != 0 ? std::optional(head.rate) : std::nullopt,
         .precision = static_cast<Precision>(head.precision),
         .steps = head.steps,
         .partial = (head.flags & kPartial) != 0,
         .are_removals = head.content >= Content::kRemovedRows});
    const Section& section = sections_.back();
    require(section.plausible());
    places_.push_back({offset, head.digest});
    return Blocks(section.record_floats(), section.has_stamps).bytes(section.rows);
  }

  Bytes next_in(Bytes& front, size_t count) const {
    require(count <= front.size());
    return take_bytes(front, count);
  }

  // Valid until the next call.
  Bytes fetch(uint64_t offset, size_t count) {
    buffer_.resize(count);
    require(file_->read(offset, buffer_));
    return buffer_;
  }

  void require(bool holds) const {
    if (!holds) throw_damaged(path_);
  }

  std::unique_ptr<File> file_;
  Path path_;
  uint64_t seed_;
  std::vector<Place> places_;
  std::vector<std::byte> buffer_;
};

// Returns the heads of its sections, each with the table's name.
std::string write_shard(RowWriter& writer, const LocalTable& table, const Shard& shard,
                        const Changes* changes) {
  const bool are_counts = &shard == &table.counts;
  const TableSpec& spec = shard.spec();
  SectionHead head{.dense_size = table.declared.dense_size,
                   .width = spec.width,
                   .rule = spec.optimizer.rule,
                   .rate = spec.optimizer.learning_rate,
                   .steps = shard.recency().steps(),
                   .content = are_counts ? Content::kCounts : Content::kRows,
                   .precision = static_cast<uint8_t>(spec.precision),
                   .name_bytes = static_cast<uint32_t>(table.name.size())};
  if (shard.evicts()) head.flags |= kHasStamps;
  if (table.optimizer && !are_counts) head.flags |= kHasRate;
  if (changes != nullptr) head.flags |= kPartial;
  writer.write(shard.records(), changes, shard.evicts() ? &shard.recency() : nullptr, head);
  std::string heads = packed(head) + table.name;
  if (changes == nullptr) return heads;
  Records removed(0);
  removed.reserve(changes->removed.size());
  for (const Key key : std::set(changes->removed.begin(), changes->removed.end())) removed.add(key);
  head.content = are_counts ? Content::kRemovedCounts : Content::kRemovedRows;
  head.flags = 0;
  writer.write(removed, nullptr, nullptr, head);
  return heads + packed(head) + table.name;
}

}  // namespace

FileEntry write_row_file(File& file, const Manifest& save, uint32_t server,
                         const std::vector<const LocalTable*>& tables) {
  const auto changes_in = [&](const Shard* shard) {
    return save.parent.empty() ? nullptr : shard->changes().since(generation_token(save.parent));
  };
  FileHeader header{.blocks_offset = sizeof(FileHeader)};
  for (const LocalTable* table : tables) {
    for (const Shard* shard : {&table->rows, &table->counts}) {
      const uint32_t sections = changes_in(shard) != nullptr ? 2 : 1;
      header.sections += sections;
      header.blocks_offset += sections * (sizeof(SectionHead) + table->name.size());
    }
  }
  const uint64_t seed = seed_of(save.token, server);
  RowWriter writer(file, seed, header.blocks_offset);
  std::string front = packed(header);
  for (const LocalTable* table : tables) {
    for (const Shard* shard : {&table->rows, &table->counts}) {
      front += write_shard(writer, *table, *shard, changes_in(shard));
    }
  }
  writer.flush();
  file.write(0, text_bytes(front));
  file.sync();
  return {writer.offset(), checksum_at(text_bytes(front), seed)};
}

std::unique_ptr<SavedRows> read_row_file(std::unique_ptr<File> file, const Path& path,
                                         const Manifest& save, uint32_t server) {
  return std::make_unique<RowReader>(std::move(file), path, seed_of(save.token, server),
                                     save.rows[server]);
}

}  // namespace psrun::ps

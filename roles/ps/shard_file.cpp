#include "ps/shard_file.hpp"

#include <unistd.h>

#include <array>

namespace psrun::ps {
namespace {

namespace fs = std::filesystem;

struct FileHeader {
  std::array<char, 8> magic{'P', 'S', 'R', 'U', 'N', 'R', 'O', 'W'};
  uint32_t format = kSaveFormat;
  uint32_t sections = 0;
};

size_t rows_per_block(const Section& section) {
  return std::max<size_t>(1, (1 << 20) / (section.record_floats() * sizeof(float)));
}

// A sum, so that the words' hashes need not wait for each other.
uint64_t add_to_checksum(uint64_t checksum, Bytes bytes) {
  uint64_t sum = 0;
  uint64_t place = mix(checksum);
  while (bytes.size() >= sizeof sum) sum += mix(take<uint64_t>(bytes) + (place += checksum | 1));
  for (const std::byte byte : bytes) sum = mix(sum + std::to_integer<uint64_t>(byte));
  return sum + place;
}

[[noreturn]] void fail(const char* action, const std::string& path) {
  throw Error(std::string("cannot ") + action + " " + path + ": " + std::strerror(errno));
}

class Writer {
 public:
  explicit Writer(const fs::path& path)
      : path_(path), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
    require(file_ != nullptr);
  }

  void put(Bytes bytes) {
    checksum_ = add_to_checksum(checksum_, bytes);
    require(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
  }

  void put_section(const LocalTable& table, const Shard& shard) {
    const Section section{shard.size(),
                          table.declared.dense_size,
                          shard.spec().width,
                          shard.spec().optimizer.rule,
                          &shard == &table.counts,
                          shard.evicts(),
                          static_cast<uint32_t>(table.name.size())};
    checksum_ = 0;
    put(bytes_of(section));
    put(text_bytes(table.name));
    put(bytes_of(uint64_t{checksum_}));
    const size_t floats = section.record_floats();
    for (size_t first = 0; first < shard.size(); first += rows_per_block(section)) {
      const size_t count = std::min(rows_per_block(section), shard.size() - first);
      put(std::as_bytes(shard.records().subspan(first * floats, count * floats)));
      std::vector<uint32_t> ages(section.has_ages ? count : 0);
      for (size_t i = 0; i < ages.size(); ++i) ages[i] = shard.age(first + i);
      put(std::as_bytes(std::span(ages)));
    }
    put(bytes_of(uint64_t{checksum_}));
  }

  void flush() const { require(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0); }

 private:
  void require(bool holds) const {
    if (!holds) fail("write", path_);
  }

  std::string path_;
  File file_;
  uint64_t checksum_ = 0;
};

template <typename T>
std::span<std::byte> room_in(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

void write_shard_file(const fs::path& path, const LocalTables& tables) {
  Writer writer(path);
  writer.put(bytes_of(FileHeader{.sections = static_cast<uint32_t>(2 * tables.size())}));
  for (const auto& table : tables) {
    writer.put_section(*table, table->rows);
    writer.put_section(*table, table->counts);
  }
  writer.flush();
}

void write_text_file(const fs::path& path, std::string_view text) {
  Writer writer(path);
  writer.put(text_bytes(text));
  writer.flush();
}

ShardFileReader::ShardFileReader(const fs::path& path)
    : path_(path), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
  if (!file_ && errno == ENOENT) {
    throw Error(path_ + " is missing; use a folder that all hosts share, or copy the file there");
  }
  if (!file_) fail("read", path_);
  file_bytes_ = fs::file_size(path);
  FileHeader header;
  take(room_in(header));
  require(header.magic == FileHeader().magic && header.format == kSaveFormat &&
          header.sections <= 2 * kMaxTables);
  sections_left_ = header.sections;
  section_end_ = sizeof header;
}

bool ShardFileReader::next() {
  if (sections_left_ == 0) {
    require(section_end_ == file_bytes_);
    return false;
  }
  --sections_left_;
  if (fseeko(file_.get(), section_end_, SEEK_SET) != 0) fail("read", path_);
  checksum_ = 0;
  take(room_in(section_));
  require(section_.name_bytes <= kMaxNameBytes && section_.rows <= UINT32_MAX &&
          section_.width > 0 && section_.width <= kMaxWidth &&
          section_.rule <= Rule::kRowWiseAdaGrad && section_.has_ages <= 1);
  name_.resize(section_.name_bytes);
  take(std::as_writable_bytes(std::span(name_)));
  verify();
  section_end_ += sizeof section_ + name_.size() + 2 * sizeof checksum_ +
                  section_.rows * (section_.record_floats() + section_.has_ages) * sizeof(float);
  require(section_end_ <= file_bytes_);
  return true;
}

void ShardFileReader::read(const Visit& visit) {
  std::vector<float> records;
  std::vector<uint32_t> ages;
  for (size_t first = 0; first < section_.rows; first += rows_per_block(section_)) {
    const size_t count = std::min(rows_per_block(section_), section_.rows - first);
    records.resize(count * section_.record_floats());
    ages.resize(section_.has_ages ? count : 0);
    take(std::as_writable_bytes(std::span(records)));
    take(std::as_writable_bytes(std::span(ages)));
    visit(records, ages);
  }
  verify();
}

void ShardFileReader::verify() {
  const uint64_t computed = checksum_;
  uint64_t stored = 0;
  take(room_in(stored));
  require(stored == computed);
}

void ShardFileReader::take(std::span<std::byte> bytes) {
  const bool whole = bytes.empty() || std::fread(bytes.data(), bytes.size(), 1, file_.get()) == 1;
  if (std::ferror(file_.get())) fail("read", path_);
  require(whole);
  checksum_ = add_to_checksum(checksum_, bytes);
}

void ShardFileReader::require(bool holds) const {
  if (!holds) throw Error(path_ + " is damaged or cut short; copy it again, or load another save");
}

}  // namespace psrun::ps

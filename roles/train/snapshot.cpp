#include "train/snapshot.hpp"

#include <zlib.h>

#include <fstream>
#include <psrun/sdk.hpp>
#include <system_error>

#include "ps/wire.hpp"
#include "train/atomic_file.hpp"

namespace psrun::train {
namespace {

using ps::Bytes, ps::bytes_of;

constexpr std::string_view kMagic = "psrunmdl";
static_assert(sizeof(SnapshotHeader) == 40, "the header is stored as it is in memory");

struct Piece {
  uint32_t is_bias = 0;
  uint32_t rows = 0;  // 0 ends the file.
};

uint32_t extend_checksum(uint32_t checksum, Bytes bytes) {
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

class Input {
 public:
  explicit Input(const std::string& path) : path_(path), file_(path, std::ios::binary) {
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot read " + path);
  }

  template <typename T>
  std::vector<T> array(size_t count) {
    require(count * sizeof(T) <= ps::kMaxFrameBytes, "a length in it is wrong");
    std::vector<T> values(count);
    file_.read(reinterpret_cast<char*>(values.data()), count * sizeof(T));
    require(file_.good(), "it is cut short");
    beat();
    return values;
  }

  template <typename T>
  T one() {
    return array<T>(1).front();
  }

  SnapshotHeader header() {
    file_.seekg(0);
    require(std::ranges::equal(array<char>(kMagic.size()), kMagic), "train did not write it");
    return one<SnapshotHeader>();
  }

  void verify_checksum() {
    size_t left = static_cast<size_t>(file_.seekg(0, std::ios::end).tellg()) - sizeof(uint32_t);
    file_.seekg(0);
    uint32_t checksum = 0;
    while (left > 0) {
      const auto bytes = array<std::byte>(std::min(left, ps::kPieceBytes));
      checksum = extend_checksum(checksum, bytes);
      left -= bytes.size();
    }
    require(one<uint32_t>() == checksum, "its checksum is wrong");
  }

  void require(bool condition, const char* problem) const {
    if (!condition) throw DamagedFile(path_ + " is damaged: " + problem);
  }

 private:
  std::string path_;
  std::ifstream file_;
};

std::vector<float> without_state(std::span<const float> rows, size_t stored_width,
                                 const ps::TableSpec& spec) {
  std::vector<float> result(rows.size() / stored_width * spec.stored_width());
  for (size_t i = 0; i < rows.size() / stored_width; ++i) {
    std::copy_n(&rows[i * stored_width], spec.width, &result[i * spec.stored_width()]);
  }
  return result;
}

}  // namespace

Snapshot::Snapshot(std::string path) : path_(std::move(path)) {
  Input input(path_);
  header_ = input.header();
  input.verify_checksum();
  if (header_.version != SnapshotHeader().version) {
    throw std::runtime_error(path_ + " has format " + std::to_string(header_.version) +
                             ", which needs a newer psrun");
  }
  input.require(header_.factors <= kMaxFactors && header_.rule <= ps::Rule::kFtrl,
                "its header describes no model");
}

void Snapshot::save(const std::string& path, const SnapshotHeader& header, const Model& model) {
  AtomicFile file(path);
  uint32_t checksum = 0;
  const auto put = [&](Bytes bytes) {
    checksum = extend_checksum(checksum, bytes);
    file.write(ps::as_text(bytes));
  };
  put(ps::text_bytes(kMagic));
  put(bytes_of(header));
  for (const bool is_bias : {true, false}) {
    model.client().scan(is_bias ? model.bias() : model.features(), [&](auto keys, auto rows) {
      put(bytes_of(Piece{is_bias, static_cast<uint32_t>(keys.size())}));
      put(std::as_bytes(keys));
      put(std::as_bytes(rows));
      beat();
    });
  }
  put(bytes_of(Piece{}));
  file.write(ps::as_text(bytes_of(checksum)));
  file.commit();
}

void Snapshot::load_into(const Model& model) const {
  Input input(path_);
  input.header();
  for (auto piece = input.one<Piece>(); piece.rows > 0; piece = input.one<Piece>()) {
    const ps::Table& table = piece.is_bias ? model.bias() : model.features();
    const size_t width = ps::TableSpec{table.spec.width, {header_.rule}}.stored_width();
    const auto keys = input.array<ps::Key>(piece.rows);
    auto rows = input.array<float>(piece.rows * width);
    if (header_.rule != table.spec.optimizer.rule) rows = without_state(rows, width, table.spec);
    model.client().assign(table, keys, rows);
  }
}

}  // namespace psrun::train

#include "train/checkpoint/snapshot.hpp"

#include <zlib.h>

#include <cmath>
#include <fstream>
#include <psrun/sdk.hpp>
#include <system_error>

#include "ps/protocol/messages.hpp"
#include "train/checkpoint/atomic_file.hpp"

namespace psrun::train {
namespace {

using ps::Bytes, ps::bytes_of;

constexpr std::string_view kMagic = "psrunmdl";
constexpr uint32_t kPlainFormat = 1;
constexpr uint32_t kOriginFormat = 2;
constexpr uint32_t kColumnsFormat = 3;
static_assert(sizeof(SnapshotHeader) == 40 && sizeof(Origin) == 48, "they are stored as in memory");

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

  std::tuple<SnapshotHeader, std::optional<Origin>, Columns> head() {
    require(std::ranges::equal(array<char>(kMagic.size()), kMagic), "train did not write it");
    const auto header = one<SnapshotHeader>();
    if (header.version == kOriginFormat) return {header, one<Origin>(), {}};
    if (header.version != kColumnsFormat) return {header, {}, {}};
    const auto origin = one<Origin>();
    const auto columns = array<char>(one<uint32_t>());
    return {header, origin, columns_from({columns.data(), columns.size()})};
  }

  // Call it after head(). Returns the checksum of the pieces alone.
  uint32_t verify_checksum() {
    const size_t head_bytes = file_.tellg();
    const size_t file_bytes = file_.seekg(0, std::ios::end).tellg();
    require(file_bytes >= head_bytes + sizeof(uint32_t), "it is cut short");
    const size_t piece_bytes = file_bytes - head_bytes - sizeof(uint32_t);
    file_.seekg(0);
    const uint32_t of_head = checksum_of_next(head_bytes);
    const uint32_t of_pieces = checksum_of_next(piece_bytes);
    require(one<uint32_t>() == crc32_combine(of_head, of_pieces, piece_bytes),
            "its checksum is wrong");
    return of_pieces;
  }

  void require(bool condition, const char* problem) const {
    if (!condition) throw DamagedFile(path_ + " is damaged: " + problem);
  }

 private:
  uint32_t checksum_of_next(size_t left) {
    uint32_t checksum = 0;
    while (left > 0) {
      const auto bytes = array<std::byte>(std::min(left, ps::kPieceBytes));
      checksum = extend_checksum(checksum, bytes);
      left -= bytes.size();
    }
    return checksum;
  }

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
  std::tie(header_, origin_, columns_) = input.head();
  weights_checksum_ = input.verify_checksum();
  if (header_.version < kPlainFormat || header_.version > kColumnsFormat) {
    throw std::runtime_error(path_ + " has format " + std::to_string(header_.version) +
                             ", which needs a newer psrun");
  }
  input.require(header_.factors <= kMaxFactors && header_.rule <= ps::Rule::kFtrl,
                "its header describes no model");
  const Position& position = header_.position;
  input.require(position.batch == 0 || (position.shares > 0 && position.batch_size > 0),
                "its header describes no step");
}

void Snapshot::save(const std::string& path, SnapshotHeader header,
                    const std::optional<Origin>& origin, const Columns& columns, Model& model) {
  header.version = origin ? kOriginFormat : kPlainFormat;
  if (columns.hashed) header.version = kColumnsFormat;
  AtomicFile file(path);
  uint32_t checksum = 0;
  const auto put = [&](Bytes bytes) {
    checksum = extend_checksum(checksum, bytes);
    file.write(ps::as_text(bytes));
  };
  put(ps::text_bytes(kMagic));
  put(bytes_of(header));
  if (header.version != kPlainFormat) put(bytes_of(origin.value_or(Origin())));
  if (columns.hashed) {
    const std::string bytes = to_bytes(columns);
    put(bytes_of(static_cast<uint32_t>(bytes.size())));
    put(ps::text_bytes(bytes));
  }
  model.scan([&](bool is_bias, auto keys, auto rows) {
    put(bytes_of(Piece{is_bias, static_cast<uint32_t>(keys.size())}));
    put(std::as_bytes(keys));
    put(std::as_bytes(rows));
  });
  put(bytes_of(Piece{}));
  file.write(ps::as_text(bytes_of(checksum)));
  file.commit();
}

void Snapshot::load_into(const Model& model) const {
  Input input(path_);
  input.head();
  for (auto piece = input.one<Piece>(); piece.rows > 0; piece = input.one<Piece>()) {
    const ps::Table& table = piece.is_bias ? model.bias() : model.features();
    const size_t width = ps::TableSpec{table.spec.width, {header_.rule}}.stored_width();
    const auto keys = input.array<ps::Key>(piece.rows);
    auto rows = input.array<float>(piece.rows * width);
    if (header_.rule != table.spec.optimizer.rule) rows = without_state(rows, width, table.spec);
    input.require(std::ranges::all_of(rows, [](float value) { return std::isfinite(value); }),
                  "a number in it is not finite");
    model.client().assign(table, keys, rows);
  }
}

}  // namespace psrun::train

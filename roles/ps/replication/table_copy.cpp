#include "ps/replication/table_copy.hpp"

#include <utility>

namespace psrun::ps {
namespace {

// Other slots' updates wait behind a piece, on both servers.
constexpr size_t kCopyBytes = 256 << 10;

struct Description {
  std::string name;
  Declaration declared;
  std::optional<Optimizer> optimizer;
  uint64_t id = 0;
  uint32_t steps = 0;
  uint32_t steps_of_counts = 0;

  auto fields() { return std::tie(name, declared, optimizer, id, steps, steps_of_counts); }
};

struct PieceHead {
  enum class Kind : uint32_t { kDescription, kRecords, kRecency };

  Kind kind = Kind::kDescription;
  uint32_t is_counts = 0;
  uint64_t first = 0;  // Of the recency's entries.
};

Frame piece_of(const PieceHead& head, Bytes bytes) {
  Frame piece(sizeof head + bytes.size());
  *piece.at<PieceHead>(0) = head;
  std::copy_n(bytes.data(), bytes.size(), piece.at<std::byte>(sizeof head));
  return piece;
}

}  // namespace

TableCopy::TableCopy(const LocalTables& tables) {
  for (const auto& table : tables) {
    const Description description{table->name,
                                  table->declared,
                                  table->optimizer,
                                  table->id,
                                  table->rows.recency().steps(),
                                  table->counts.recency().steps()};
    parts_.push_back({table, false, table->rows.freeze(), packed(description)});
    parts_.push_back({table, true, table->counts.freeze()});
  }
}

std::optional<Frame> TableCopy::next_piece() {
  using enum PieceHead::Kind;
  for (; !parts_.empty(); parts_.pop_front()) {
    auto& [table, is_counts, rows, description] = parts_.front();
    if (!description.empty()) return piece_of({}, text_bytes(std::exchange(description, "")));
    if (const auto records = rows->next_records(kCopyBytes); !records.empty()) {
      return piece_of({kRecords, is_counts}, std::as_bytes(std::span(records)));
    }
    const PieceHead head{kRecency, is_counts, rows->recency_read()};
    if (const auto entries = rows->next_recency(kCopyBytes); !entries.empty()) {
      return piece_of(head, std::as_bytes(entries));
    }
  }
  return std::nullopt;
}

void take_piece(const Frame& piece, Seat seat, LocalTables& tables) {
  Bytes bytes = piece.bytes();
  const auto head = take<PieceHead>(bytes);
  if (head.kind == PieceHead::Kind::kDescription) {
    const auto given = take<Description>(bytes);
    LocalTable& table = *tables.emplace_back(
        std::make_shared<LocalTable>(given.name, given.declared, seat, given.optimizer));
    table.id = given.id;
    table.rows.begin_appending(given.steps);
    return table.counts.begin_appending(given.steps_of_counts);
  }
  if (tables.empty() || bytes.empty()) throw Error("malformed message: rows of no table");
  Shard& shard = head.is_counts != 0 ? tables.back()->counts : tables.back()->rows;
  if (head.kind == PieceHead::Kind::kRecords) return shard.restore(as_array<float>(bytes));
  if (head.first > shard.size()) throw Error("malformed message: the age of no row");
  shard.restore(head.first, as_array<Recency::Entry>(bytes));
}

}  // namespace psrun::ps

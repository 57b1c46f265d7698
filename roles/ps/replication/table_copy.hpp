// Tables as a stream of pieces, from one server to another.
#pragma once

#include <deque>

#include "ps/protocol/messages.hpp"

namespace psrun::ps {

// Gives the tables as they were when it was made, however they change meanwhile.
class TableCopy {
 public:
  explicit TableCopy(const LocalTables& tables);

  std::optional<Frame> next_piece();

 private:
  struct Part {
    std::shared_ptr<LocalTable> table;
    bool is_counts;
    std::shared_ptr<FrozenRows> rows;
    std::string description;  // For the piece that begins a table.
  };

  std::deque<Part> parts_;
};

void take_piece(const Frame& piece, Seat seat, LocalTables& tables);

}  // namespace psrun::ps

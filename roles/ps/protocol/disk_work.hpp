// What the server's core asks of the disk, and what comes of it. saves/file_steps.hpp does the
// work.
#pragma once

#include <map>

#include "ps/protocol/file_orders.hpp"
#include "ps/protocol/messages.hpp"

namespace psrun::ps {

// By the folder's resolved path.
using Visits = std::map<std::string, Visit>;

// The tables and visits stand still until the result has been delivered.
struct DiskWork {
  FileOrder order;
  Seat seat;
  const LocalTables* tables = nullptr;
  const Visits* visits = nullptr;
};

struct DiskResult {
  Answer answer;
  std::string folder;  // Resolved.
  LocalTables loaded;
  int64_t seconds = 0;  // When the work ended, on a clock that all of a server's lives share.

  auto fields() { return std::tie(answer, folder, seconds); }
};

}  // namespace psrun::ps

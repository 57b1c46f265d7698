#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

enum class Match {
  kExactly,
  kAllowNew,  // A declared table that the save lacks comes back empty.
};

// New tables, declared as `declared` are, with the saved rows that belong on this server. `folder`
// is the generation's.
LocalTables load_tables(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                        const LocalTables& declared, Match match);

// This server's part of the piece of `extra` at `offset`. In format 2 server 0 has it all. In
// format 1 each has some rows of it, with zeros between them.
std::string read_extra(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                       uint64_t offset);

}  // namespace psrun::ps

#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

// New tables with the saved rows that belong on this server, for those of `declared` that the save
// has. If `strict`, the two must have the same tables. `folder` is the generation's.
LocalTables load_tables(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                        const std::vector<const LocalTable*>& declared, bool strict);

// This server's part of the piece of `extra` at `offset`. In format 2 server 0 has it all. In
// format 1 each has some rows of it, with zeros between them.
std::string read_extra(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                       uint64_t offset);

// Puts it together from all servers' parts of each piece, and checks it.
std::string whole_extra(const Path& folder, const Manifest& save,
                        const std::function<std::string(uint64_t offset)>& get_piece);

}  // namespace psrun::ps
